"""Learn from a turn that recovered from a failure, and make a skill of a lesson that recurs."""

import json
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stella.agent.pipeline.stages import reflect
from stella.agent.pipeline.verification import TEST_COMMAND
from stella.agent.prompts import prompt
from stella.agent.skills import SKILL_FILE, SKILLS_FOLDER
from stella.agent.turn import Turn, TurnAborted
from stella.core import log
from stella.core.calls import subject_of
from stella.core.errors import ProviderError
from stella.core.events import Emit, Event, Judged, Notice, Stage, ToolEnd, ToolStart
from stella.core.text import head_and_tail, one_line, well_formed
from stella.diff import digest
from stella.fs.files import AtomicReplace
from stella.fs.jsonlines import append_record, last_lines
from stella.policy import PathPolicy

REFLECTIONS_FILE = "reflections.jsonl"
RUNS_FOR_A_SKILL = 3
_LESSON_LENGTH = 500
_LESSONS_SHOWN = 30
_TASK_BYTES = 2 << 10
_EVENTS_BYTES = 8 << 10
_FAILURE_BYTES = 600
# Only the end of the file is read, so an old workspace costs no more than a young one.
_HISTORY_BYTES = 1 << 20
_ARTICLES = ("a", "an", "the")


@dataclass
class _Lesson:
    text: str
    # In the order of the file, and each once.
    runs: list[int] = field(default_factory=list)


class Reflection:
    """The question of what a turn has taught. Asking it changes no file, and saving is separate."""

    def __init__(self, turn: Turn, task: str) -> None:
        self.turn = turn
        self._task = task
        self._file = turn.context.run.store.private / REFLECTIONS_FILE
        self._lessons: dict[str, str] = {}

    @classmethod
    def of(cls, turn: Turn, task: str) -> "Reflection | None":
        """For a turn that succeeded. None if it has nothing to teach, or no budget left."""
        if not turn.context.run.store.is_temporary and _recovered(turn.events):
            with log.suppress(TurnAborted):
                turn.require_budget()
                return cls(turn, task)
        return None

    def run(self) -> None:
        """Ask and save, as the turn's last stage. An error here does not make the turn fail."""
        self.ask(self.turn)
        self.save(self.turn.emit)

    def ask(self, asker: Turn) -> None:
        """Ask through `asker`, which gets the events and the cost."""
        with _not_fatal(asker.emit):
            events = well_formed("\n".join(_event_lines(self.turn.events)))
            known = [*_read_lessons(self._file).values()][-_LESSONS_SHOWN:]
            record = prompt(
                "reflect_input",
                task=head_and_tail(self._task, _TASK_BYTES),
                events=head_and_tail(events, _EVENTS_BYTES),
                known="\n".join(f"- {each.text}" for each in known),
            )
            asker.emit(Stage("reflect"))
            texts = [text[:_LESSON_LENGTH] for text in reflect(asker, record)]
            self._lessons = {key: text for text in texts if (key := _key(text))}

    def save(self, emit: Emit) -> None:
        if not (lessons := self._lessons):
            return
        run_id, paths = self.turn.context.run.id, self.turn.context.paths
        with _not_fatal(emit):
            append_record(self._file, {"run_id": run_id, "lessons": list(lessons.values())})
            # Read again, since another run may have added the same lesson meanwhile.
            for key, lesson in _read_lessons(self._file).items():
                # Not on later runs too: a mined skill that the user deleted stays deleted.
                is_due = lesson.runs[RUNS_FOR_A_SKILL - 1 : RUNS_FOR_A_SKILL] == [run_id]
                if key in lessons and is_due:
                    _write_skill(paths, emit, key, lessons[key], lesson.runs)


@contextmanager
def _not_fatal(emit: Emit) -> Iterator[None]:
    try:
        yield
    except TurnAborted as error:
        log.ignored(error)
    except (ProviderError, OSError) as error:
        emit(Notice(f"no lesson was kept from this run: {error}"))


def _recovered(events: Sequence[Event]) -> bool:
    """Whether a call worked after one had failed, or a verdict failed before the last."""
    # Tests that fail before the change are the task, not a mistake.
    calls = [each.ok for each in events if isinstance(each, ToolEnd) and each.name != TEST_COMMAND]
    if False in calls and any(calls[calls.index(False) :]):
        return True
    return any(isinstance(each, Judged) and not each.passed for each in events)


def _event_lines(events: Sequence[Event]) -> Iterator[str]:
    for event in events:
        match event:
            case ToolStart(name=name, input=given):
                yield f"{name} {one_line(subject_of(given), 200)}"
            case ToolEnd(ok=False, output=output):
                yield f"  failed: {head_and_tail(output, _FAILURE_BYTES)}"
            case Judged(passed=passed, summary=summary):
                yield f"verdict: {'passed' if passed else 'failed'}: {summary}"


def _key(text: str) -> str:
    """Two lessons are the same if they have the same words.

    Nothing looser is safe, since one word tells "use npm" from "use yarn". The model is shown the
    known lessons, and it is the one that recognises the same point in other words.
    """
    return " ".join(word for word in re.findall(r"\w+", text.casefold()) if word not in _ARTICLES)


def _read_lessons(file: Path) -> dict[str, _Lesson]:
    """The lessons so far, with the one seen latest at the end. A damaged line is skipped."""
    known: dict[str, _Lesson] = {}
    for line in last_lines(file, _HISTORY_BYTES):
        with log.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            entry = json.loads(line)
            for text in entry["lessons"]:
                lesson = known.pop(_key(text), _Lesson(text[:_LESSON_LENGTH]))
                known[_key(text)] = lesson
                if (run_id := operator.index(entry["run_id"])) not in lesson.runs:
                    lesson.runs.append(run_id)
    return known


def _write_skill(paths: PathPolicy, emit: Emit, key: str, lesson: str, runs: list[int]) -> None:
    import yaml

    words = "-".join(re.findall(r"[a-z0-9]+", key)[:5])[:48].rstrip("-")
    name = "-".join(filter(None, ["mined", words, digest(key.encode())[:6]]))
    parent = paths.store.folder / SKILLS_FOLDER
    shown = str(parent).removeprefix(f"{paths.root}/")
    if parent.is_symlink():
        raise OSError(f"{shown} is a symlink, which Stella never writes through")
    try:
        (parent / name).mkdir(parents=True)
    except FileExistsError:
        return
    fields = {"name": name, "description": lesson, "metadata": {"origin": "mined"}}
    header = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)
    body = prompt("mined_skill", lesson=lesson, runs=", ".join(map(str, sorted(runs))))
    with AtomicReplace(parent / name / SKILL_FILE, parent / name / f".{SKILL_FILE}.tmp") as file:
        file.write([f"---\n{header}---\n\n{body}\n".encode()])
        file.commit()
    emit(Notice(f"a lesson from three runs is now the skill {shown}/{name}: {lesson}"))
