"""Classify a failed request: whether and when to retry it, and what to tell the user if not."""

import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz

from stella.core.errors import ProviderError
from stella.core.log import suppress
from stella.core.text import counted, one_line
from stella.providers.hosts import Endpoint
from stella.providers.messages import ContextTooLong

MAX_RETRIES = 4
FIRST_DELAY_S = 0.5
# A host that asks for a longer wait than this ends the turn.
MAX_DELAY_S = 120.0
# A shorter key is a placeholder, such as "x", and masking it would garble the host's message.
_MIN_KEY_LENGTH = 8

# No host has a status of its own for this, so it is recognised by its wording.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|request_too_large"
    r"|exceeds the maximum number of tokens|maximum (prompt|model) length",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance", re.IGNORECASE)
# An error inside a stream has no status. Retrying does not help with these kinds.
_PERMANENT = re.compile(r"invalid_(request|prompt)|authentication|permission|not_found|policy")


@dataclass(eq=False)
class ApiError(Exception):
    """One failed attempt at a request. With no `status`, it failed to connect or in mid-stream."""

    detail: str
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # The `type` and `code` in the error's body.
    kind: str = ""

    @classmethod
    def from_body(
        cls, error: object, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> "ApiError":
        """Parse an error body, in any of the forms that hosts use."""
        if isinstance(error, list) and error:
            return cls.from_body(error[0], status, headers)
        if not isinstance(error, dict):
            return cls(str(error or "no explanation given"), status, headers or {})
        if error.get("error"):
            return cls.from_body(error["error"], status, headers)
        code = error.get("code")
        if status is None and isinstance(code, int) and 400 <= code < 600:
            status = code
        detail = str(error.get("message") or error.get("detail") or error)
        return cls(detail, status, headers or {}, kind=f"{error.get('type')} {code}")

    def retry_delay(self, retry: int) -> float | None:
        """Seconds to wait before this retry (the first is 1), or None if there is to be none."""
        if retry > MAX_RETRIES or not self._is_transient():
            return None
        requested = _retry_after(self.headers)
        if requested is not None:
            return requested if requested <= MAX_DELAY_S else None
        return round(FIRST_DELAY_S * 2.0 ** (retry - 1) * random.uniform(0.75, 1.0), 3)

    def summary(self, endpoint: Endpoint) -> str:
        # Some hosts quote a rejected key. It is masked before the text is cut, or half would stay.
        key = endpoint.key or ""
        detail = self.detail.replace(key, "[key]") if len(key) >= _MIN_KEY_LENGTH else self.detail
        detail = one_line(" ".join(detail.split()), 400).rstrip(".")
        return f"HTTP {self.status}: {detail}" if self.status else detail

    def to_provider_error(self, endpoint: Endpoint, attempts: int) -> ProviderError:
        tries = f" after {counted(attempts, 'attempt')}" if attempts > 1 else ""
        cause = f"{endpoint.name} at {endpoint.host} failed{tries}: {self.summary(endpoint)}"
        if self._is_too_long():
            return ContextTooLong(
                f"{cause}; start a new conversation, or choose a model with a larger context"
            )
        return ProviderError(f"{cause}; {self._advice(endpoint)}")

    def _matches(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(f"{self.kind} {self.detail}") is not None

    def _is_too_long(self) -> bool:
        return self.status == 413 or (self.status != 429 and self._matches(_TOO_LONG))

    def _is_transient(self) -> bool:
        if self._is_too_long() or self._matches(_NO_CREDIT):
            return False
        if (should_retry := self.headers.get("x-should-retry")) in ("true", "false"):
            return should_retry == "true"
        if self.status is None:
            return not _PERMANENT.search(self.kind)
        return self.status in (408, 409, 429) or self.status >= 500

    def _advice(self, endpoint: Endpoint) -> str:
        status = self.status or 0
        if status == 402 or self._matches(_NO_CREDIT):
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
        if (requested := _retry_after(self.headers) or 0) > MAX_DELAY_S:
            return f"the host asks for a wait of {requested:,.0f} s, so try again after that"
        if not self._is_transient():
            return "check that this model can call tools, or choose another with --model"
        if status:
            return "try again later, or choose another model with --model"
        return "check the network, the base URL and that the server is running, then try again"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait, from a Retry-After header in milliseconds, in seconds or as a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / per_second
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, round(mktime_tz(date) - time.time(), 3)) if date else None
    return None
