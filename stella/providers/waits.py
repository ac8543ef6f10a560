"""How long a host asks a client to wait, wherever in its answer it says so."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from stella.core.log import suppress

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_AMOUNT = rf"({_NUMBER}) ?(ms|milli(?:second)?s?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?)"
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
# OpenAI's "try again in 1m2.5s", Azure's "retry after 20 seconds", Gemini's "retry in 34.5s".
_IN_WORDS = re.compile(
    rf"(?:(?:try again|retry|resets?) (?:in|after)|wait(?: for)?) (?:about )?"
    rf"((?:{_AMOUNT}(?![a-z])(?:,? and |,? )?)+)"
)
# Gemini's `"retryDelay": "34s"`, and the `retry_after` of gateways, also within quoted JSON.
# Gateways that use Google's SDK pass it on as `retry_delay { seconds: 34 }`.
_IN_A_FIELD = re.compile(
    rf"retry[-_]?(?:delay|after)[-_]?(ms|seconds)?(?:[\\\"':{{\s]|(?<=\\)n|seconds)+({_NUMBER})(ms)?"
)


def requested_wait(headers: Mapping[str, str], body: str) -> float | None:
    """In seconds. A header comes first. A body may say it twice, once rounded down."""
    if (seconds := _from_headers(headers)) is not None:
        return seconds
    body = body.lower()
    waits = [_duration(found[1]) for found in _IN_WORDS.finditer(body)]
    for suffix, number, unit in _IN_A_FIELD.findall(body):
        waits.append(float(number) / (1000 if "ms" in (suffix, unit) else 1))
    return round(max(waits), 3) if waits else None


def _duration(text: str) -> float:
    return sum(
        float(number) * (_SECONDS.get(unit[:3]) or _SECONDS[unit[0]])
        for number, unit in re.findall(_AMOUNT, text)
    )


def _from_headers(headers: Mapping[str, str]) -> float | None:
    """Retry-After in milliseconds, in seconds or as a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(_NUMBER, value := headers.get(name, "")):
            return float(value) / per_second
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, round(mktime_tz(date) - time.time(), 3)) if date else None
    return None
