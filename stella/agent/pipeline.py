"""Triage, plan, execute, verify and judge: do a task, and say with evidence whether it worked."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from stella.agent import stages
from stella.agent.evidence import MAX_DIFF_BYTES, describe
from stella.agent.instructions import prompt
from stella.agent.loop import StepLoop
from stella.agent.tampering import edited_tests
from stella.agent.verification import TestCommand, TestRun
from stella.core.events import Judged, Notice, Stage, Text, ToolEnd
from stella.core.text import head_and_tail, one_line
from stella.fs.paths import cache_folder
from stella.providers import ContextTooLong
from stella.store.records import Transition
from stella.tools.builtin.files import DELETE_FILE, EDIT_FILE, WRITE_FILE

if TYPE_CHECKING:
    from stella.ledger import Checkpoint

MAX_REVISIONS = 2
# How much the stages hear of the turns before this one.
_EARLIER_TASKS = 5
_EARLIER_TASK_BYTES = 1 << 10
# The worker can run the tests itself, so its brief holds only a taste of their output.
_BRIEF_OUTPUT_BYTES = 2 << 10
_LEAST_DIFF_BYTES = 1 << 10
_FILE_WRITERS = {tool.spec.name for tool in (WRITE_FILE, EDIT_FILE, DELETE_FILE)}


@dataclass(frozen=True)
class _Start:
    """The workspace before any change, and what the tests said of it."""

    mark: "Checkpoint"
    tests: TestRun | None


@dataclass(frozen=True)
class _Finding:
    verdict: Judged
    # What the worker is told so that it can revise. None if there is nothing to act on.
    evidence: str | None = None


class Pipeline:
    """One turn. The task is the last of the conversation's."""

    def __init__(self, loop: StepLoop, tests: TestCommand | None, *, tracked: bool) -> None:
        """`tracked` says whether the ledger sees what commands change."""
        self._tracked = tracked
        self._loop = loop
        self._turn = loop.turn
        self._conversation = loop.conversation
        self._run = loop.turn.context.run
        self._tests = tests
        self._task = _with_history(loop.conversation.tasks)
        self._stage = Stage("triage")
        self._start: _Start | None = None

    def run(self, candidates: int) -> Judged:
        self._enter("triage")
        self._stage = replace(self._stage, task_class=stages.triage(self._turn, self._task))
        notes = self._plan() if self._stage.task_class == "multi_step" else []
        said_before = list(self._conversation.messages)
        verdict = self._attempt(1, notes)
        for candidate in range(2, candidates + 1):
            if verdict.passed:
                break
            self._turn.require_step()
            self._undo()
            self._conversation.rewrite(said_before)
            verdict = self._attempt(candidate, [*notes, prompt("lost", summary=verdict.summary)])
        if not verdict.passed:
            # For a later turn, which would otherwise take the worker's last words for the truth.
            self._conversation.say(prompt("failed", summary=verdict.summary))
            if candidates > 1:
                self._undo()
                self._conversation.say(prompt("undone"))
        return verdict

    def _enter(self, name: str, **place: int) -> None:
        self._stage = Stage(**{**vars(self._stage), "name": name, **place})
        self._turn.emit(self._stage)

    def _plan(self) -> list[str]:
        self._enter("plan")
        steps = stages.plan(self._turn, self._loop.system, self._task)
        if not steps:
            self._turn.emit(Notice("the model made no plan, so the work starts without one"))
            return []
        listed = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, start=1))
        self._turn.emit(Text(f"{listed}\n"))
        return [prompt("planned", steps=listed)]

    def _attempt(self, candidate: int, notes: list[str]) -> Judged:
        self._enter("execute", candidate=candidate, revision=0)
        # A lookup pays for the tests only if it reaches for a tool that can write.
        if self._stage.task_class != "simple_lookup":
            self._started()
        self._conversation.begin("\n\n".join([self._conversation.tasks[-1], *notes, *self._aim()]))
        while True:
            self._loop.run(before_change=self._started)
            finding = self._assess()
            self._turn.emit(finding.verdict)
            if finding.evidence is None or self._stage.revision == MAX_REVISIONS:
                return finding.verdict
            self._turn.require_step()
            self._enter("execute", revision=self._stage.revision + 1)
            self._conversation.say(prompt("revise", evidence=finding.evidence))

    def _started(self) -> _Start:
        if self._start is None:
            tests = self._tests.run(self._turn.context, "before") if self._tests else None
            # After the tests, so that what they leave behind is not taken for the model's work.
            self._start = _Start(self._run.checkpoint(), tests)
        return self._start

    def _aim(self) -> list[str]:
        if not (self._tests and self._start and self._start.tests):
            return []
        before = _shown(self._tests, self._start.tests, _BRIEF_OUTPUT_BYTES)
        return [prompt("tested", tests=before)]

    def _undo(self) -> None:
        reason = f"candidate {self._stage.candidate} did not pass"
        self._run.restore(self._started().mark, reason)
        self._turn.emit(Notice(f"{reason}, so its changes were undone"))

    def _assess(self) -> _Finding:
        changes = self._changes()
        ran_commands = any(call.name not in _FILE_WRITERS for call in self._writing_calls())
        is_blind = ran_commands and not self._tracked
        # Not after a failure: taking a change back does not turn the task into a question.
        is_first = (self._stage.candidate, self._stage.revision) == (1, 0)
        if self._stage.task_class == "simple_lookup" and is_first and not (changes or is_blind):
            return _Finding(Judged(True, True, "a lookup that changed no file"))
        self._enter("verify")
        after = None
        edited = edited_tests(self._tests.script if self._tests else "", changes)
        doubts = ["commands ran untracked, so the diff may be incomplete"] if is_blind else []
        if self._tests is None:
            doubts.append("no test command was given")
        elif not (after := self._tests.run(self._turn.context, "after")).passed:
            verdict = Judged(False, True, f"the tests fail after the change ({after.ending})")
            return _Finding(verdict, _shown(self._tests, after))
        else:
            doubts += self._doubts_about_a_pass(edited)
        if doubts:
            return self._judge(" and ".join(doubts), after, edited)
        return _Finding(Judged(True, True, "the tests failed before the change and pass after it"))

    def _doubts_about_a_pass(self, edited: list[str]) -> list[str]:
        doubts = []
        if (before := self._started().tests) and before.passed:
            doubts.append("the tests passed before the change too")
        elif not any(call.ok or call.name not in _FILE_WRITERS for call in self._writing_calls()):
            doubts.append("the tests went from failing to passing with no work done")
        if edited:
            doubts.append(
                f"tests or their settings were edited: {one_line(', '.join(edited), 400)}"
            )
        return doubts

    def _changes(self) -> list[Transition]:
        changes = self._run.changes_since(self._start.mark) if self._start else []
        return [change for change in changes if not cache_folder(f"{change.path}/")]

    def _writing_calls(self) -> list[ToolEnd]:
        may_write = {spec.name for spec in self._turn.toolbox.specs() if not spec.read_only}
        ends = (event for event in self._turn.events if isinstance(event, ToolEnd))
        return [end for end in ends if end.name in may_write]

    def _judge(self, doubt: str, after: TestRun | None, edited: list[str]) -> _Finding:
        self._enter("judge")
        limit = MAX_DIFF_BYTES
        while True:
            try:
                answer = stages.judge(self._turn, self._evidence(doubt, after, edited, limit))
                break
            except ContextTooLong:
                limit //= 4
                if limit < _LEAST_DIFF_BYTES:
                    raise
        if answer is None:
            return _Finding(Judged(False, False, f"{doubt}, and the judge gave no usable verdict"))
        passed, summary = answer
        return _Finding(Judged(passed, False, summary), None if passed else summary)

    def _evidence(self, doubt: str, after: TestRun | None, edited: list[str], limit: int) -> str:
        mark, changes = self._started().mark, self._changes()
        # Tests first, or other files could crowd out the very edit that the judge is asked about.
        groups = (set(edited), {change.path for change in changes}.difference(edited))
        patches = (
            (path, patch)
            for group in filter(None, groups)
            for path, patch in self._run.patch_since(mark)
            if path in group
        )
        diff = describe(changes, patches, limit)
        tests = _shown(self._tests, after, limit // 4) if self._tests and after else "[None ran.]"
        return prompt("evidence", task=self._task, diff=diff, tests=tests, doubt=doubt)


def _shown(command: TestCommand, run: TestRun, limit: int = MAX_DIFF_BYTES) -> str:
    return f"$ {command.script}\n{head_and_tail(run.output, limit)}\n[{run.ending}]"


def _with_history(tasks: list[str]) -> str:
    """The task, after the earlier ones that words such as "do the same there" lean on."""
    *earlier, task = tasks[-_EARLIER_TASKS - 1 :]
    listed = "\n".join(f"- {head_and_tail(each, _EARLIER_TASK_BYTES)}" for each in earlier)
    return prompt("history", earlier=listed, task=task) if earlier else task
