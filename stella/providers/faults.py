"""Why an attempt failed, whether and when to try again, and what to tell the user if not."""

import random
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from stella.core.errors import ProviderError
from stella.core.text import counted, one_line
from stella.providers.conversation import ContextTooLong
from stella.providers.hosts import Endpoint

MAX_RETRIES = 4
FIRST_DELAY_S = 0.5
# A host that asks for a longer wait than this ends the turn: nobody wants to sit through it.
MAX_DELAY_S = 120.0
# A shorter one is a stand-in, such as "x", and blanking it would garble the host's words.
_SHORTEST_KEY = 8

# No host has a status of its own for this, so it is known by its wording.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|request_too_large"
    r"|exceeds the maximum number of tokens|maximum (prompt|model) length",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance", re.IGNORECASE)
# An error inside a stream has no status. These kinds would only come again.
_LASTING = re.compile(r"invalid_(request|prompt)|authentication|permission|not_found|policy")


class Fault(Exception):
    """One failed attempt. With no `status`, it failed on the way or in mid-stream."""

    def __init__(
        self,
        detail: str,
        *,
        status: int | None = None,
        kind: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.kind = kind
        self.headers = headers or {}

    @classmethod
    def reported(
        cls, error: object, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> "Fault":
        """From the host's own account, in any of the shapes that hosts give it."""
        if isinstance(error, list) and error:
            return cls.reported(error[0], status, headers)
        if not isinstance(error, dict):
            return cls(str(error or "no explanation given"), status=status, headers=headers)
        if error.get("error"):
            return cls.reported(error["error"], status, headers)
        code = error.get("code")
        if status is None and isinstance(code, int) and 400 <= code < 600:
            status = code
        detail = str(error.get("message") or error.get("detail") or error)
        return cls(detail, status=status, kind=f"{error.get('type')} {code}", headers=headers)

    def delay(self, retry: int) -> float | None:
        """Seconds to wait before this retry (the first is 1), or None if there is to be none."""
        if retry > MAX_RETRIES or not self._may_pass():
            return None
        asked = _asked_delay(self.headers)
        if asked is not None:
            return asked if asked <= MAX_DELAY_S else None
        return round(FIRST_DELAY_S * 2.0 ** (retry - 1) * random.uniform(0.75, 1.0), 3)

    def summary(self, endpoint: Endpoint) -> str:
        # Hosts do quote a key that they reject. It goes before the text is cut, or half would stay.
        key = endpoint.key or ""
        detail = self.detail.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else self.detail
        detail = one_line(" ".join(detail.split()), 400).rstrip(".")
        return f"HTTP {self.status}: {detail}" if self.status else detail

    def as_error(self, endpoint: Endpoint, attempts: int) -> ProviderError:
        tries = f" after {counted(attempts, 'attempt')}" if attempts > 1 else ""
        cause = f"{endpoint.name} at {endpoint.host} failed{tries}: {self.summary(endpoint)}"
        if self._too_long():
            return ContextTooLong(
                f"{cause}; start a new conversation, or choose a model with a larger context"
            )
        return ProviderError(f"{cause}; {self._advice(endpoint)}")

    def _says(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(f"{self.kind} {self.detail}") is not None

    def _too_long(self) -> bool:
        return self.status == 413 or (self.status != 429 and self._says(_TOO_LONG))

    def _may_pass(self) -> bool:
        if self._too_long() or self._says(_NO_CREDIT):
            return False
        if (told := self.headers.get("x-should-retry")) in ("true", "false"):
            return told == "true"
        if self.status is None:
            return not _LASTING.search(self.kind)
        return self.status in (408, 409, 429) or self.status >= 500

    def _advice(self, endpoint: Endpoint) -> str:
        status = self.status or 0
        if status == 402 or self._says(_NO_CREDIT):
            return "add credit to the account, or choose another provider with --model"
        # Gemini answers a bad key with 400.
        if status in (401, 403) or (status == 400 and "api key" in self.detail.lower()):
            if endpoint.key_variable:
                return f"check the key in {endpoint.key_variable}, and that it may use this model"
            return (
                f"{endpoint.provider}/ sends no key, so for a host that needs one, "
                "use --model openai/NAME with --base-url and OPENAI_API_KEY"
            )
        if status in (404, 405) or 300 <= status < 400:
            return "check the model's name and the base URL, which for most hosts ends in /v1"
        if (asked := _asked_delay(self.headers) or 0) > MAX_DELAY_S:
            return f"the host asks for a wait of {asked:,.0f} s, so try again after that"
        if not self._may_pass():
            return "check that this model can call tools, or choose another with --model"
        if status:
            return "try again later, or choose another model with --model"
        return "check the network, the base URL and that the server is running, then try again"


def _asked_delay(headers: Mapping[str, str]) -> float | None:
    """What Retry-After asks for: milliseconds, seconds or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / per_second
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, round(mktime_tz(date) - time.time(), 3)) if date else None
    except (ValueError, OverflowError):
        return None
