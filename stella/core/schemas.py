"""Rewrite a tool's JSON Schema into the part of draft 2020-12 that every model's host accepts.

One schema that a host refuses would fail every request. The result may admit more than the
original, which is harmless: a tool's own check has the last word.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from stella.core.limits import MAX_INPUT_DEPTH

_DEFINITIONS = ("$defs", "definitions")
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_NOT_AT_TOP_LEVEL = (*_COMBINATORS, "not", "enum")
# The keywords that hold schemas by name, and those that hold one schema.
_MAPS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_SINGLE = ("not", "if", "then", "else", "contains", "propertyNames", "additionalProperties")
_DROPPED = ("$schema", "items", "prefixItems", "additionalItems")
# References to references can multiply, so only this many are replaced by their targets.
_MAX_INLINED = 200


def portable_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """An object's schema with `properties`, and with no alternatives at its top level."""
    rewriter = _Rewriter(schema)
    top = rewriter.rewrite(schema, inline=True)
    properties: dict[str, Any] = {}
    alternatives = [schema[key] for key in _COMBINATORS if isinstance(schema.get(key), list)]
    for branch in (each for branches in alternatives for each in branches):
        declared = rewriter.rewrite(branch, inline=True)
        if isinstance(declared, dict) and isinstance(declared.get("properties"), dict):
            for key, value in declared["properties"].items():
                differs = properties.get(key, value) != value
                properties[key] = {"anyOf": [properties[key], value]} if differs else value
    if isinstance(top.get("properties"), dict):
        properties.update(top["properties"])
    kept = {key: value for key, value in top.items() if key not in _NOT_AT_TOP_LEVEL}
    return {**kept, "type": "object", "properties": properties}


class _Rewriter:
    """Rewrites the parts of one schema. What is not valid is left for a validator to report."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._inlined = 0
        self._open_references: list[str] = []

    def rewrite(self, schema: Any, depth: int = 0, *, inline: bool = False) -> Any:
        if schema is True or depth > MAX_INPUT_DEPTH:
            return {}
        if not isinstance(schema, Mapping):
            return schema
        result = {key: value for key, value in schema.items() if key not in _DROPPED}
        for key, value in list(result.items()):
            if key in _MAPS and isinstance(value, Mapping):
                allowed = (
                    name for name in value if key != "properties" or value[name] is not False
                )
                result[key] = {name: self.rewrite(value[name], depth + 1) for name in allowed}
            elif key in _COMBINATORS and isinstance(value, list):
                result[key] = [self.rewrite(each, depth + 1) for each in value]
            elif key in _SINGLE and isinstance(value, Mapping):
                result[key] = self.rewrite(value, depth + 1)
        # Once loosened, more than one of them might match.
        if "oneOf" in result and "anyOf" not in result:
            result["anyOf"] = result.pop("oneOf")
        _upgrade_old_drafts(result)
        result |= self._items(schema, depth)
        return self._resolved(result, depth, inline)

    def _items(self, schema: Mapping[str, Any], depth: int) -> dict[str, Any]:
        """Every array gets one schema for all its items. A tuple's order goes into words."""
        items, kind = schema.get("items"), schema.get("type")
        is_old_tuple = isinstance(items, list)
        ordered = items if is_old_tuple else schema.get("prefixItems")
        rest = schema.get("additionalItems") if is_old_tuple else items
        if isinstance(ordered, list) and ordered:
            ordered = [self.rewrite(each, depth + 1) for each in ordered]
            choices = [*ordered, *([self.rewrite(rest, depth + 1)] if rest else [])]
            distinct = [each for at, each in enumerate(choices) if each not in choices[:at]]
            order = f"In order: {', '.join(map(_label, ordered))}."
            return {
                "description": f"{schema.get('description', '')} {order}".lstrip(),
                "items": distinct[0] if len(distinct) == 1 else {"anyOf": distinct},
                **({"maxItems": schema.get("maxItems", len(ordered))} if rest is False else {}),
            }
        if "items" in schema or kind == "array" or (isinstance(kind, list) and "array" in kind):
            return {"items": self.rewrite(rest or {}, depth + 1)}
        return {}

    def _resolved(self, schema: dict[str, Any], depth: int, inline: bool) -> dict[str, Any]:
        """Keep a reference to a definition. Replace any other, whose target may have moved."""
        reference = schema.get("$ref")
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return schema
        steps = [
            step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]
        ]
        if len(steps) == 2 and steps[0] in _DEFINITIONS and not inline:
            return schema
        target: Any = self._root
        try:
            for step in steps:
                target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, TypeError, ValueError):
            return schema
        del schema["$ref"]
        if reference in self._open_references or self._inlined >= _MAX_INLINED:
            return schema
        self._inlined += 1
        self._open_references.append(reference)
        target = self.rewrite(target, depth + 1, inline=inline)
        self._open_references.pop()
        return target | schema if isinstance(target, dict) else schema


def _upgrade_old_drafts(schema: dict[str, Any]) -> None:
    """Drafts 3 and 4 have booleans where later ones have a list or a number."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _label(schema: object) -> str:
    fields = schema if isinstance(schema, dict) else {}
    return str(fields.get("title") or fields.get("type") or "any")
