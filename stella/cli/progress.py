"""Show events as they happen: as JSON lines, or as text for a person."""

from stella.cli.invocation import Invocation
from stella.cli.streams import Stream
from stella.core import events
from stella.core.calls import subject_of
from stella.core.jsonform import dumps
from stella.core.text import one_line, plain_output, printable

_SUBJECT_WIDTH = 100


class Progress:
    """An event listener. Notices always show; `narrate` adds a line for each step."""

    def __init__(self, invocation: Invocation, *, narrate: bool = False) -> None:
        self._invocation = invocation
        self._narrate = narrate
        self._is_mid_line = False
        self.steps: Stream = invocation.stderr

    def __call__(self, event: events.Event) -> None:
        invocation = self._invocation
        if invocation.wants_json and invocation.format == "stream-json":
            invocation.stdout.line(dumps(event))
        elif isinstance(event, events.Text):
            if event.text and not invocation.wants_json:
                invocation.stdout.write(printable(event.text))
                self._is_mid_line = not event.text.endswith("\n")
        elif isinstance(event, events.Notice):
            self.end_line()
            invocation.say(event.message)
        elif self._narrate and (line := _step(event, self.steps)):
            self.end_line()
            self.steps.line(line)

    def end_line(self) -> None:
        if self._is_mid_line:
            self._invocation.stdout.line()
            self._is_mid_line = False


def _step(event: events.Event, stream: Stream) -> str | None:
    match event:
        case events.Stage():
            return stream.paint(event.name, "bold") + stream.paint(_stage_detail(event), "dim")
        case events.Judged(passed=False, summary=summary):
            return f"  {stream.paint('not passed:', 'red')} {one_line(summary, 3 * _SUBJECT_WIDTH)}"
        case events.Compaction(tokens_before=before, tokens_after=after):
            return stream.paint(f"  compacted from about {before:,} tokens to {after:,}", "dim")
        case events.ToolStart(
            name="test_command", input={"command": str(script), "when": "before"}
        ):
            shown = f"{stream.paint('test_command', 'cyan')} {one_line(script, _SUBJECT_WIDTH)}"
            return f"  {shown} {stream.paint('(before the change)', 'dim')}"
        case events.ToolStart(name=name, input=given):
            subject = one_line(subject_of(given), _SUBJECT_WIDTH)
            return f"  {stream.paint(one_line(name, 64), 'cyan')} {subject}".rstrip()
        case events.ToolEnd(ok=False, output=output):
            why = one_line(plain_output(output).strip().rpartition("\n")[2], 2 * _SUBJECT_WIDTH)
            return f"    {stream.paint('failed:', 'red')} {why}"
        case events.Denied():
            # At the top, this would slow the start of the commands that launch nothing.
            from stella.core.report import Denial

            what = one_line(Denial.of_event(event).describe_with_program())
            return f"    {stream.paint('denied:', 'yellow')} {what}"
        case events.Retry(reason=reason, delay_s=delay):
            return stream.paint(f"  trying again in {delay:.1f} s: {one_line(reason)}", "yellow")
        case events.LoopDetected(tools=tools, aborted=False):
            repeated = one_line(", ".join(tools))
            return stream.paint(f"  the model is repeating {repeated}, and was told so", "yellow")
    return None


def _stage_detail(stage: events.Stage) -> str:
    if stage.name != "execute":
        return ""
    parts = [f"candidate {stage.candidate}"] if stage.candidate > 1 else []
    parts += [f"revision {stage.revision}"] if stage.revision else []
    return f" ({', '.join(parts) or str(stage.task_class).replace('_', ' ')})"
