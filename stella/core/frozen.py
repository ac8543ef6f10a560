"""Frozen dataclasses that are cheap to define, for the modules that `stella exec` loads.

`dataclass(frozen=True)` writes and compiles six methods for each class. For the fifty classes that
`stella exec` loads, that took longer than all the rest of its work. These share one set instead,
which makes each instance a microsecond slower.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from itertools import islice
from typing import Any, NoReturn, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type[Any])


@dataclass_transform(frozen_default=True)
def frozen(cls: _Class) -> _Class:
    """`dataclass(frozen=True)`, for fields that have a plain default or none."""
    # Without one, `dataclass` makes a docstring by inspecting the signature.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclass(cls, init=False, repr=False, eq=False)
    defaults = {field.name: field.default for field in fields(cls)}
    required = tuple(name for name, value in defaults.items() if value is MISSING)
    for name, member in {**_METHODS, "_defaults": defaults, "_required": required}.items():
        if name not in vars(cls):
            setattr(cls, name, member)
    return cls


def _init(self: Any, /, *values: object, **named: object) -> None:
    defaults, state = self._defaults, self.__dict__
    if not named and len(values) == len(defaults):
        state.update(zip(defaults, values))  # noqa: B905 - the keyword doubles the time
        return
    # Defaults first, so that `vars()`, and JSON made from it, has the fields in their order.
    state.update(defaults)
    state.update(zip(defaults, values, strict=False))
    state.update(named)
    is_given_twice = named and not named.keys().isdisjoint(islice(defaults, len(values)))
    if is_given_twice or not len(values) <= len(defaults) == len(state):
        raise TypeError(f"{type(self).__name__} takes {', '.join(defaults)}, each at most once")
    for name in self._required[len(values) :]:
        if name not in named:
            raise TypeError(f"{type(self).__name__} needs {name}")


def _values(self: Any) -> tuple[object, ...]:
    return tuple(map(self.__dict__.__getitem__, self._defaults))


def _equals(self: Any, other: object) -> Any:
    return _values(self) == _values(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_values(self))


def _show(self: Any) -> str:
    shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._defaults)
    return f"{type(self).__qualname__}({shown})"


def _refuse(self: Any, name: str, _value: object = None) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name} of a {type(self).__name__}")


_METHODS = {
    "__init__": _init,
    "__eq__": _equals,
    "__hash__": _hash,
    "__repr__": _show,
    "__setattr__": _refuse,
    "__delattr__": _refuse,
}
