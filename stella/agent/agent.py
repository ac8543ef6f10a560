"""Run a session's turns, each through the pipeline or through the step loop alone."""

from contextlib import closing

from stella.agent.additions import attachment
from stella.agent.conversation import Conversation
from stella.agent.loop import StepLoop
from stella.agent.options import RunOptions
from stella.agent.pipeline import Pipeline
from stella.agent.pipeline.verification import TestCommand
from stella.agent.project_notes import root_notes
from stella.agent.prompts import prompt
from stella.agent.skills import Skills
from stella.agent.skills.mining import Reflection
from stella.agent.turn import Turn, TurnAborted
from stella.config.settings import ModelSettings, Settings
from stella.core.errors import ProviderError, UsageError
from stella.core.signals import uninterrupted
from stella.core.text import well_formed
from stella.providers import open_provider
from stella.providers.messages import Provider
from stella.providers.scripted import ReplayRecorder
from stella.runtime import CommandRunner, RunContext, RunResult
from stella.store import Store
from stella.tools import Toolbox


class Agent:
    """A model and its conversation, which is saved and stays valid however a turn ends."""

    def __init__(
        self, settings: Settings, toolbox: Toolbox, commands: CommandRunner, skills: Skills
    ) -> None:
        self._settings = settings
        self._toolbox = toolbox
        self._commands = commands
        self._skills = skills
        self._provider = self._open(settings.model)
        self._text = ""
        self.clear()

    @property
    def model(self) -> str:
        return self._provider.name

    @property
    def conversation(self) -> Conversation:
        return self._conversation

    def switch(self, model: ModelSettings) -> None:
        """Continue with another model. If it cannot be opened, the current one stays."""
        provider = self._open(model)
        with closing(self._provider):
            self._provider = provider
            self._conversation.max_bytes = None

    def clear(self) -> None:
        self._conversation = Conversation()
        self._was_resumed = False
        self._root_notes: str | None = None

    def resume(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._was_resumed = True

    def resume_latest(self, store: Store | None) -> None:
        self.resume(Conversation.load(store))

    def compact(self, context: RunContext) -> None:
        """Replace the conversation with a summary of it."""
        turn = Turn(self._provider, self._toolbox, context, self._settings.run, None)
        self._conversation.replace_with_summary(turn)
        self._conversation.save(context.run.store, context.run.id)

    def take_text(self) -> str:
        """What the model last said in the turn that has just ended, however it ended."""
        text, self._text = self._text, ""
        return text

    def close(self) -> None:
        self._provider.close()

    def run_turn(self, task: str, context: RunContext, options: RunOptions) -> RunResult:
        """Work on a task until the model, the verdict or a guard ends the turn."""
        recorder = ReplayRecorder(options.record) if options.record else None
        turn = Turn(self._provider, self._toolbox, context, self._settings.run, recorder)
        conversation = self._conversation
        earlier_messages = list(conversation.messages)
        reads = context.run.files.reads
        if self._was_resumed:
            reads.restore(conversation.known_files)
            self._was_resumed = False
        conversation.tasks.append(well_formed(task))
        try:
            return self._run(turn, options)
        except TurnAborted as error:
            return RunResult("aborted", str(error))
        except ProviderError:
            # A task that was refused, or too long, would fail every later turn as well.
            if turn.steps == 0:
                conversation.rewrite(earlier_messages)
                conversation.tasks.pop()
            raise
        finally:
            with uninterrupted():
                self._text = turn.text
                if recorder:
                    recorder.save(context.emit)
                # A turn that never started leaves nothing to resume.
                if conversation.messages:
                    conversation.is_chat |= options.is_chat
                    conversation.known_files = reads.to_json()
                    conversation.save(context.run.store, context.run.id)

    def _run(self, turn: Turn, options: RunOptions) -> RunResult:
        task = self._conversation.tasks[-1]
        loop = StepLoop(turn, self._conversation, self._notes(turn.context))
        if options.pipeline:
            line = options.test_command or self._settings.pipeline.test_command
            tests = TestCommand(line, self._commands) if line else None
            pipeline = Pipeline(loop, tests, tracked=self._settings.ledger.track)
            verdict = pipeline.run(options.candidates)
            if not verdict.passed:
                return RunResult("verification_failed", verdict.summary)
        else:
            self._start_task(task, turn, options)
            loop.run()
        if self._mines_lessons() and (reflection := Reflection.of(turn, task)):
            (options.defer or Reflection.run)(reflection)
        return RunResult("completed")

    def _start_task(self, task: str, turn: Turn, options: RunOptions) -> None:
        """The additions are messages of their own, since compaction never cuts the task's."""
        self._conversation.start_task(task, after=options.notes)
        for path in options.attached:
            self._conversation.add_user_message(attachment(path, turn, self._conversation.messages))
        # Those calls were the user's, so there is nothing for the model to learn from them.
        turn.events.clear()

    def _mines_lessons(self) -> bool:
        # In plan mode, a call that failed may only be one that the user has ruled out.
        return self._settings.skills.mining and not self._toolbox.is_read_only

    def _notes(self, context: RunContext) -> str:
        # Read once: a change would invalidate the prompt cache for the whole conversation.
        if self._root_notes is None:
            self._root_notes = root_notes(context.paths, context.emit)
        mode = prompt("plan_mode") if self._toolbox.is_read_only else ""
        return "\n\n".join(filter(None, [self._root_notes, self._skills.prompt_section(), mode]))

    def _open(self, model: ModelSettings) -> Provider:
        provider = open_provider(model)
        if self._settings.run.budget is not None and not provider.priced:
            provider.close()
            raise UsageError(
                f"a budget cannot be kept, because {provider.name} has no known price; "
                "remove the budget and limit the run with --max-steps, or choose another model"
            )
        return provider
