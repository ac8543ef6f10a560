"""Values as JSON that any parser takes: no NaN, and no half of a surrogate pair."""

import json
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any

from stella.core.events import Event
from stella.core.text import well_formed


def dumps(value: object) -> str:
    return json.dumps(plain(value))


def plain(value: object) -> Any:
    """The value as lists, dicts and scalars."""
    if isinstance(value, str | PurePath):
        return well_formed(str(value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {well_formed(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Event):
        return plain({"type": value.type, **vars(value)})
    return plain(vars(value)) if is_dataclass(value) else value
