"""The pipeline: triage, plan, execute, verify and judge a task, with revisions and candidates."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from stella.agent.loop import StepLoop
from stella.agent.pipeline.evidence import judged_diff
from stella.agent.pipeline.stages import judge, plan, triage
from stella.agent.pipeline.verification import TestCommand, TestRun, edited_tests
from stella.agent.prompts import prompt
from stella.core import log
from stella.core.events import Judged, Notice, Stage, Text, ToolEnd
from stella.core.text import head_and_tail, one_line
from stella.fs.paths import cache_folder
from stella.ledger import Checkpoint
from stella.providers.messages import ContextTooLong
from stella.store.transitions import Transition
from stella.tools.builtin import FILE_WRITERS

MAX_REVISIONS = 2
MAX_DIFF_BYTES = 64 << 10
_MIN_DIFF_BYTES = 1 << 10
# How much the stages are shown of earlier turns.
_EARLIER_TASKS = 5
_EARLIER_TASK_BYTES = 1 << 10
# The model can run the tests itself, so its task holds only an excerpt of their output.
_EXCERPT_BYTES = 2 << 10
_FILE_TOOLS = {tool.spec.name for tool in FILE_WRITERS}

# A verdict, and what the model is told so that it can revise: None if there is nothing to act on.
_Assessment: TypeAlias = tuple[Judged, str | None]


class Pipeline:
    """Takes the conversation's latest task through the stages, to a verdict."""

    def __init__(self, loop: StepLoop, tests: TestCommand | None, *, tracked: bool) -> None:
        """`tracked` says whether the ledger sees what commands change."""
        self._loop = loop
        self._turn = loop.turn
        self._conversation = loop.conversation
        self._run = loop.turn.context.run
        self._tests = tests
        self._tracked = tracked
        self._task = _with_earlier_tasks(loop.conversation.tasks)
        self._stage = Stage("triage")
        # What the plan stage read.
        self._findings = ""
        # The workspace before any change, and the result of the tests on it.
        self._baseline: Checkpoint | None = None
        self._tests_before: TestRun | None = None

    def run(self, candidates: int) -> Judged:
        self._enter("triage")
        self._stage = replace(self._stage, task_class=triage(self._turn, self._task))
        notes = self._plan() if self._stage.task_class == "multi_step" else []
        earlier_messages = list(self._conversation.messages)
        verdict = self._attempt(1, notes)
        for candidate in range(2, candidates + 1):
            if verdict.passed:
                break
            self._turn.require_step()
            self._undo()
            self._conversation.rewrite(earlier_messages)
            failure = prompt("candidate_failed", summary=verdict.summary)
            verdict = self._attempt(candidate, [*notes, failure])
        if not verdict.passed:
            # Otherwise a later turn would believe the model's own claim of success.
            failure = prompt("verification_failed", summary=verdict.summary)
            self._conversation.add_user_message(failure)
            if candidates > 1:
                self._undo()
                self._conversation.add_user_message(prompt("candidate_undone"))
        return verdict

    def _enter(self, name: str, **counters: int) -> None:
        self._stage = Stage(**{**vars(self._stage), "name": name, **counters})
        self._turn.emit(self._stage)

    def _plan(self) -> list[str]:
        self._enter("plan")
        steps, self._findings = plan(self._turn, self._loop.notes, self._task)
        if not steps:
            self._turn.emit(Notice("the model made no plan, so the work starts without one"))
            return []
        listed = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, start=1))
        self._turn.emit(Text(f"{listed}\n"))
        return [prompt("follow_plan", steps=listed)]

    def _attempt(self, candidate: int, notes: list[str]) -> Judged:
        """Run one candidate, with its revisions."""
        self._enter("execute", candidate=candidate, revision=0)
        # A lookup runs the tests only if it calls a tool that can write.
        if self._stage.task_class != "simple_lookup":
            self._ensure_baseline()
        if self._tests_before:
            notes = [*notes, prompt("baseline", tests=self._tests_before.describe(_EXCERPT_BYTES))]
        found = [prompt("plan_findings", findings=self._findings)] if self._findings else []
        self._conversation.start_task("\n\n".join([self._conversation.tasks[-1], *notes]), found)
        while True:
            has_changed = self._execute()
            verdict, feedback = self._assess()
            self._turn.emit(verdict)
            if feedback is None or self._stage.revision == MAX_REVISIONS:
                return verdict
            if self._stage.revision and not has_changed:
                self._turn.emit(Notice("the revision changed nothing, so no other follows"))
                return verdict
            self._turn.require_step()
            self._enter("execute", revision=self._stage.revision + 1)
            self._conversation.add_user_message(prompt("revise", evidence=feedback))

    def _execute(self) -> bool:
        """Run the step loop, and say whether it may have changed a file."""
        before, first_event = self._changes(), len(self._turn.events)
        self._loop.run(before_change=self._ensure_baseline)
        ran_commands = any(call.name not in _FILE_TOOLS for call in self._writes(first_event))
        return (ran_commands and not self._tracked) or self._changes() != before

    def _writes(self, first_event: int = 0) -> list[ToolEnd]:
        """The calls of tools that can write."""
        tools, events = self._turn.writing_tools(), self._turn.events[first_event:]
        return [end for end in events if isinstance(end, ToolEnd) and end.name in tools]

    def _ensure_baseline(self) -> Checkpoint:
        if self._baseline is None:
            if self._tests:
                self._tests_before = self._tests.run(self._turn.context, "before")
            # After the tests, so that what they leave behind is not taken for the model's work.
            self._baseline = self._run.checkpoint()
        return self._baseline

    def _undo(self) -> None:
        reason = f"candidate {self._stage.candidate} did not pass"
        self._run.restore(self._ensure_baseline(), reason)
        self._turn.emit(Notice(f"{reason}, so its changes were undone"))

    def _assess(self) -> _Assessment:
        """Let the tests decide, unless there is a reason to doubt them. Then ask the judge."""
        changes = self._changes()
        calls = self._writes()
        ran_commands = any(call.name not in _FILE_TOOLS for call in calls)
        untracked = ran_commands and not self._tracked
        # Not after a failure: taking a change back does not turn the task into a question.
        is_first = (self._stage.candidate, self._stage.revision) == (1, 0)
        if self._stage.task_class == "simple_lookup" and is_first and not (changes or untracked):
            return Judged(True, True, "a lookup that changed no file"), None
        self._enter("verify")
        edited = edited_tests(self._tests.line if self._tests else "", changes)
        doubts = ["commands ran untracked, so the diff may be incomplete"] if untracked else []
        if self._tests is None:
            return self._judge([*doubts, "no test command was given"], None, edited)
        after = self._tests.run(self._turn.context, "after")
        if not after.passed:
            verdict = Judged(False, True, f"the tests fail after the change ({after.status})")
            return verdict, after.describe(MAX_DIFF_BYTES)
        if self._tests_before and self._tests_before.passed:
            doubts.append("the tests passed before the change too")
        elif not (ran_commands or any(call.ok for call in calls)):
            doubts.append("the tests went from failing to passing with no work done")
        if edited:
            names = one_line(", ".join(edited), 400)
            doubts.append(f"tests or their settings were edited: {names}")
        if doubts:
            return self._judge(doubts, after, edited)
        return Judged(True, True, "the tests failed before the change and pass after it"), None

    def _changes(self) -> list[Transition]:
        changes = [] if self._baseline is None else self._run.changes_since(self._baseline)
        return [change for change in changes if not cache_folder(f"{change.path}/")]

    def _judge(self, doubts: list[str], after: TestRun | None, edited: list[str]) -> _Assessment:
        self._enter("judge")
        doubt = " and ".join(doubts)
        limit = MAX_DIFF_BYTES
        while True:
            diff = judged_diff(self._changes(), self._patches, edited, limit)
            tests = after.describe(limit // 4) if after else "[None ran.]"
            evidence = prompt("judge_input", task=self._task, diff=diff, tests=tests, doubt=doubt)
            try:
                answer = judge(self._turn, evidence)
                break
            except ContextTooLong as error:
                limit //= 4
                if limit < _MIN_DIFF_BYTES:
                    raise
                log.ignored(error)
        if answer is None:
            return Judged(False, False, f"{doubt}, and the judge gave no usable verdict"), None
        passed, summary = answer
        return Judged(passed, False, summary), None if passed else summary

    def _patches(self) -> Iterator[tuple[str, Iterable[bytes]]]:
        return self._run.patch_since(self._ensure_baseline())


def _with_earlier_tasks(tasks: list[str]) -> str:
    """The latest task, after the earlier ones that words such as "do the same there" refer to."""
    *earlier, task = tasks[-_EARLIER_TASKS - 1 :]
    listed = "\n".join(f"- {head_and_tail(each, _EARLIER_TASK_BYTES)}" for each in earlier)
    return prompt("earlier_tasks", earlier=listed, task=task) if earlier else task
