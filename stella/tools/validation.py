"""Check a call's input against its schema, and say what is wrong so that a model can mend it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stella.core.calls import ToolSpec
from stella.core.errors import LimitError, ToolError
from stella.core.limits import MAX_INPUT_DEPTH
from stella.core.text import head_and_tail, well_formed

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MOST_PROBLEMS = 5
_SCALARS = frozenset((str, int, float, bool))


class InputCheck:
    def __init__(self, spec: ToolSpec) -> None:
        import jsonschema_rs

        self._spec = spec
        # By default a validator would fetch a remote `$ref`.
        self._validator = jsonschema_rs.validator_for(dict(spec.input_schema), offline=True)

    def checked(self, given: Any) -> Mapping[str, Any]:
        """The arguments to run the tool with."""
        # Nearly every input is flat and right, and this is on the path of every call.
        if _is_flat(given) and self._fits(given):
            return dict(given)
        if not isinstance(given, Mapping):
            raise self._refusal("it must be a JSON object")
        if is_too_deep(given):
            raise LimitError(
                f"the input is past the limit of {MAX_INPUT_DEPTH} levels of nesting; flatten it"
            )
        arguments = {key: value for key, value in given.items() if not self._is_unset(key, value)}
        try:
            problems = [_describe(error) for error in self._validator.iter_errors(arguments)]
        except ValueError as error:
            raise self._refusal(f"it is not JSON ({error})") from None
        if problems:
            raise self._refusal("; ".join(problems[:_MOST_PROBLEMS]))
        return arguments

    def _fits(self, arguments: dict[str, Any]) -> bool:
        try:
            return self._validator.is_valid(arguments)
        except ValueError:
            return False

    def _is_unset(self, key: str, value: object) -> bool:
        """Many models send null for an optional argument that they mean to leave out."""
        schema = self._spec.input_schema
        if value is not None or key in schema.get("required", ()):
            return False
        declared = schema.get("properties", {}).get(key)
        kind = declared.get("type") if isinstance(declared, Mapping) else None
        return isinstance(kind, str) and kind != "null"

    def _refusal(self, problem: str) -> ToolError:
        names = ", ".join(self._spec.input_schema.get("properties", ())) or "no arguments"
        return ToolError(f"invalid input for {self._spec.name}: {problem}. It takes {names}.")


def is_too_deep(value: object) -> bool:
    if _is_flat(value):
        return False
    level: list[object] = [value]
    for _ in range(MAX_INPUT_DEPTH + 1):
        # By identity, so that a Python caller's cycles cannot multiply.
        nests = {id(each): each for each in level if isinstance(each, Mapping | list | tuple)}
        if not nests:
            return False
        level = [
            item
            for nest in nests.values()
            for item in (nest.values() if isinstance(nest, Mapping) else nest)
        ]
    return True


def _is_flat(value: object) -> bool:
    return type(value) is dict and _SCALARS.issuperset(map(type, value.values()))


def _describe(error: "ValidationError") -> str:
    message = head_and_tail(well_formed(error.message), 300)
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {message}" if place else message
