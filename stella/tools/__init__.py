"""What a tool is, and the one path of every call: validate, run, bound the output, emit events."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from stella.core.calls import ToolCall, ToolResult, ToolSpec, is_flat, is_too_deep
from stella.core.errors import LimitError, NotAllowed, StellaError, StoreError, ToolError
from stella.core.events import ToolEnd, ToolStart
from stella.core.frozen import frozen
from stella.core.imports import guarded_import
from stella.core.limits import MAX_INPUT_DEPTH, MAX_OUTPUT_BYTES
from stella.core.text import head_and_tail, well_formed
from stella.runtime import RunContext
from stella.sandbox import Outcome
from stella.tools.coercion import unquoted

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

Arguments: TypeAlias = Mapping[str, Any]

_STOPPED = "stopped before it finished"
_MAX_DENIALS_NAMED = 5
_MAX_PROBLEMS_NAMED = 5
_SKIPPED = ToolResult(
    False, "not run, since the user did not allow an earlier call of this reply", not_allowed=True
)


@frozen
class Tool:
    """Something that the model can call.

    `run` gets arguments that fit the schema, and may refuse by raising a `StellaError`.
    """

    spec: ToolSpec
    run: Callable[[Arguments, RunContext], ToolResult]
    # For the model, after a refusal: what it can do instead.
    alternative: str | None = None


class Toolbox:
    """The tools of a session, from all their sources, by name."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._sources: dict[str, tuple[Tool, ...]] = {}
        self._tools: dict[str, Tool] = {}
        self._checks: dict[str, InputCheck] = {}
        # Called for a name that is not registered. It may register the tool, or say why not.
        self.on_unknown_tool: Callable[[str, RunContext], str | None] = lambda _name, _context: None
        # Plan mode: only the tools that read are offered, and a call of any other is refused.
        self.is_read_only = False
        self.register("builtin", tools)

    def register(self, source: str, tools: Iterable[Tool]) -> None:
        """Replace the tools of one source, such as the MCP servers."""
        self._sources[source] = tuple(tools)
        self._tools = {tool.spec.name: tool for each in self._sources.values() for tool in each}

    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self._tools.values() if self._allows(tool))

    def call(self, call: ToolCall, context: RunContext, *, skip: bool = False) -> ToolResult:
        """Call a tool. A refusal is a result: only an interruption or a `StoreError` is raised.

        With `skip`, for a call that follows one which the user did not allow, it is only reported.
        """
        context.stop_if_cancelled()
        context.emit(ToolStart(call.id, call.name, None if is_too_deep(call.input) else call.input))
        started = time.perf_counter()
        result = None
        context.output.clear()
        try:
            result = _SKIPPED if skip else self._run(call, context)
        finally:
            result = result or ToolResult(False, _stopped(context.output.text()))
            output = _bounded(result.output)
            duration_ms = round((time.perf_counter() - started) * 1000, 3)
            context.emit(ToolEnd(call.id, call.name, result.ok, output, duration_ms))
        context.background.collect()
        if result.for_model is None or result.for_model == result.output:
            return ToolResult(result.ok, output, not_allowed=result.not_allowed)
        return ToolResult(result.ok, output, _bounded(result.for_model))

    def _run(self, call: ToolCall, context: RunContext) -> ToolResult:
        tool = None
        try:
            tool = self._find(call.name, context)
            if call.malformed is not None:
                raise ToolError(
                    f"the arguments for {call.name} are not valid JSON ({call.malformed}); "
                    "send one JSON object"
                )
            check = self._checks.get(call.name)
            if check is None or check.spec is not tool.spec:
                check = self._checks[call.name] = InputCheck(tool.spec)
            return tool.run(check.checked(call.input), context)
        except StoreError:
            raise
        except StellaError as error:
            shown = with_notes(str(error), [tool.alternative] if tool and tool.alternative else [])
            return ToolResult(False, str(error), shown, not_allowed=isinstance(error, NotAllowed))
        except MemoryError:
            return ToolResult(ok=False, output=f"{call.name} ran out of memory; try a smaller job")

    def _find(self, name: str, context: RunContext) -> Tool:
        if name not in self._tools and (why := self.on_unknown_tool(name, context)):
            raise ToolError(why)
        if name not in self._tools:
            names = ", ".join(spec.name for spec in self.specs())
            raise ToolError(f"there is no tool named {name}; use one of {names}")
        if not (self._allows(tool := self._tools[name]) or context.is_users_own):
            raise ToolError(
                f"{name} is off in plan mode; say what you would do, and change nothing"
            )
        return tool

    def _allows(self, tool: Tool) -> bool:
        return tool.spec.read_only or not self.is_read_only


class InputCheck:
    """Checks a call's input against a tool's schema, with errors that a model can act on."""

    def __init__(self, spec: ToolSpec, *, unquotes: bool = True) -> None:
        """With `unquotes`, "2" is taken for 2 where the schema allows no string."""
        with guarded_import():
            import jsonschema_rs

        self.spec, self._unquotes = spec, unquotes
        # By default a validator would fetch a remote `$ref`.
        self._validator = jsonschema_rs.validator_for(dict(spec.input_schema), offline=True)

    def checked(self, given: Any) -> Mapping[str, Any]:
        """The arguments to run the tool with, or a `ToolError`."""
        # Nearly every input is flat and right, and this is on the path of every call.
        if is_flat(given) and self._is_valid(given):
            return dict(given)
        if not isinstance(given, Mapping):
            raise self._refusal("it must be a JSON object")
        if is_too_deep(given):
            raise LimitError(
                f"the input is past the limit of {MAX_INPUT_DEPTH} levels of nesting; flatten it"
            )
        arguments = {key: value for key, value in given.items() if not self._is_omitted(key, value)}
        try:
            errors = list(self._validator.iter_errors(arguments))
        except ValueError as error:
            raise self._refusal(f"it is not JSON ({error})") from None
        if self._unquotes and (decoded := unquoted(arguments, errors)):
            return self.checked(decoded)
        if errors:
            raise self._refusal("; ".join(map(_describe, errors[:_MAX_PROBLEMS_NAMED])))
        return arguments

    def _is_valid(self, arguments: dict[str, Any]) -> bool:
        try:
            return self._validator.is_valid(arguments)
        except ValueError:
            return False

    def _is_omitted(self, key: str, value: object) -> bool:
        """Many models send null for an optional argument that they mean to leave out."""
        schema = self.spec.input_schema
        if value is not None or key in schema.get("required", ()):
            return False
        declared = schema.get("properties", {}).get(key)
        kind = declared.get("type") if isinstance(declared, Mapping) else None
        return isinstance(kind, str) and kind != "null"

    def _refusal(self, problem: str) -> ToolError:
        names = ", ".join(self.spec.input_schema.get("properties", ())) or "no arguments"
        return ToolError(f"invalid input for {self.spec.name}: {problem}. It takes {names}.")


def _stopped(printed: str) -> str:
    return with_notes(printed, [_STOPPED]) if printed else _STOPPED


def _bounded(output: str) -> str:
    return head_and_tail(well_formed(output), MAX_OUTPUT_BYTES)


def _describe(error: "ValidationError") -> str:
    message = head_and_tail(well_formed(error.message), 300)
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {message}" if place else message


def object_schema(required: list[str], **properties: Mapping[str, object]) -> dict[str, object]:
    # A misspelled key is refused, since ignoring it would do something other than what was asked.
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def encoded_argument(arguments: Arguments, key: str) -> bytes:
    try:
        return str.encode(arguments[key], errors="surrogateescape")
    except UnicodeEncodeError:
        raise ToolError(f"{key} holds half of a surrogate pair; send whole characters") from None


def sandbox_notes(outcome: Outcome) -> list[str]:
    """What the model should know of a command's denials, and the sandbox's hints."""
    refusals = [
        f"the sandbox refused {denial.describe()}"
        for denial in list(dict.fromkeys(outcome.denials))[:_MAX_DENIALS_NAMED]
    ]
    return [*refusals, *outcome.hints]


def printed_by(outcome: Outcome) -> str:
    """Both of a command's streams, as text."""
    return (outcome.stdout + outcome.stderr).decode(errors="replace")


def command_output(printed: str, notes: Sequence[str]) -> str:
    """`with_notes`, but never empty."""
    return with_notes(printed, notes) or "[no output]"


def with_notes(output: str, notes: Sequence[str]) -> str:
    """The output, followed by each note on a line of its own, in brackets."""
    if not notes:
        return output
    newline = "" if output.endswith("\n") or not output else "\n"
    return output + newline + "\n".join(f"[{note}]" for note in notes)
