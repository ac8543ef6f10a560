"""Classify a failed request: whether and when to retry it, and what to tell the user if not.

Few causes have a status of their own on every host, and an error inside a stream has none. So most
are recognised by their wording.
"""

import json
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from stella.core.errors import ProviderError
from stella.core.text import counted, one_line
from stella.providers.hosts import Endpoint
from stella.providers.messages import ContextTooLong
from stella.providers.waits import requested_wait

MAX_RETRIES = 4
# The waits for a busy host add up to just over a minute, which is the period of most rate limits.
MAX_RETRIES_WHEN_BUSY = 7
FIRST_DELAY_S = 0.5
# A host that asks for a longer wait than this ends the turn.
MAX_DELAY_S = 120.0
# A shorter key is a placeholder, such as "x", and masking it would garble the host's message.
_MIN_KEY_LENGTH = 8
# Gateways wrap one another's errors. This many layers are unwrapped.
_MAX_LAYERS = 8

_TOO_LONG = re.compile(
    r"context[ _]?(length|window|size|limit|shift|overflow|is full)|exceeds?.{0,24} context\b"
    r"|(prompt|input|conversation|messages?)( \(.{1,24}\))? (is |are )?too (long|large|big)"
    r"|request_too_large|exceeds the maximum number of (input )?tokens"
    r"|max(imum)? (allowed )?(prompt|model|input|sequence) length|max_model_len|\bn_ctx\b"
    r"|(prompt|input) (token count|length|tokens).{0,40} exceed|prompt exceeds max"
    r"|model token limit|too many (input )?tokens|range of input length"
    r"|reduce the length of the (messages|input|prompt)"
    # vLLM subtracts the prompt from the window, and then rejects the difference.
    r"|max_tokens must be at least 1, got (-|0)|`inputs`( tokens \+|.{0,16} less than)",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:\bn_ctx\W{1,4}|(?:context (?:length|size|window)|(?:model|prompt) length) "
    r"(?:is |of )?(?:only )?\(?|tokens > |\+ \d+ > )(\d{1,3}(?:,\d{3}){1,2}|\d{4,9})\b"
)
_RATE_LIMIT = re.compile(
    r"rate[ _-]?limit|too[ _]many[ _]requests|resource_exhausted|throttl", re.IGNORECASE
)
_OVERLOADED = re.compile(r"overloaded|high demand|capacity|loading model", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance", re.IGNORECASE)
_FILTERED = re.compile(
    r"content[ _](filter|policy|management policy)|prohibited_content|requires moderation",
    re.IGNORECASE,
)
# Retrying does not help with these kinds.
_PERMANENT = re.compile(r"invalid_(request|prompt)|authentication|permission|not_found|policy")


@dataclass(eq=False)
class ApiError(Exception):
    """One failed attempt at a request. With no `status`, it failed to connect or in mid-stream."""

    detail: str
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # The `type`, `code` and `status` in the error's body.
    kind: str = ""
    # All of that body, as text.
    body: str = ""

    @classmethod
    def from_body(
        cls, error: object, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> "ApiError":
        """Parse an error body, in any of the forms that hosts use."""
        found = _parse(error, _MAX_LAYERS)
        return replace(found, status=status or found.status, headers=headers or {}, body=str(error))

    @property
    def is_too_long(self) -> bool:
        # OpenAI gives a 429 for one request that is over the limit for a whole minute.
        if self.status == 413 or self.detail.startswith("Request too large for"):
            return True
        return not self._is_rate_limit() and self._matches(_TOO_LONG)

    @property
    def stated_window(self) -> int | None:
        """The model's context window in tokens, if this says that it is full and how large."""
        found = _WINDOW.search(f"{self.detail} {self.body}") if self.is_too_long else None
        return int(found[1].replace(",", "")) if found else None

    def retry_delay(self, retry: int) -> float | None:
        """Seconds to wait before this retry (the first is 1), or None if there is to be none."""
        if not self._is_transient() or retry > self._max_retries():
            return None
        if (requested := self._requested_wait()) is not None:
            return requested if requested <= MAX_DELAY_S else None
        return round(FIRST_DELAY_S * 2.0 ** (retry - 1) * random.uniform(0.95, 1.05), 3)

    def summary(self, endpoint: Endpoint) -> str:
        # Some hosts quote a rejected key. It is masked before the text is cut, or half would stay.
        key = endpoint.key or ""
        detail = self.detail.replace(key, "[key]") if len(key) >= _MIN_KEY_LENGTH else self.detail
        detail = one_line(" ".join(detail.split()), 400).rstrip(".")
        return f"HTTP {self.status}: {detail}" if self.status else detail

    def to_provider_error(self, endpoint: Endpoint, attempts: int) -> ProviderError:
        if self._matches(_FILTERED) and not self.is_too_long:
            return refusal(endpoint, self.detail)
        tries = f" after {counted(attempts, 'attempt')}" if attempts > 1 else ""
        cause = f"{endpoint.name} at {endpoint.host} failed{tries}: {self.summary(endpoint)}"
        if self.is_too_long:
            return ContextTooLong(f"{cause}; {endpoint.context_advice}")
        return ProviderError(f"{cause}; {self._advice(endpoint)}")

    def _matches(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(f"{self.kind} {self.detail}") is not None

    def _requested_wait(self) -> float | None:
        return requested_wait(self.headers, self.body)

    def _is_rate_limit(self) -> bool:
        return self.status == 429 or self._matches(_RATE_LIMIT)

    def _max_retries(self) -> int:
        # Gemini asks for a wait of under a minute even when the day's quota is gone.
        if "RequestsPerDay" in self.body:
            return 1
        is_busy = self._is_rate_limit() or self.status == 529 or self._matches(_OVERLOADED)
        return MAX_RETRIES_WHEN_BUSY if is_busy else MAX_RETRIES

    def _is_transient(self) -> bool:
        if self.is_too_long or self._matches(_NO_CREDIT) or self._matches(_FILTERED):
            return False
        if (should_retry := self.headers.get("x-should-retry")) in ("true", "false"):
            return should_retry == "true"
        # A gateway can pass either on under a status of its own.
        if _RATE_LIMIT.search(self.kind) or _OVERLOADED.search(self.kind):
            return True
        if self.status is None:
            return self._is_rate_limit() or not _PERMANENT.search(self.kind)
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
        if status in (404, 405) or 200 <= status < 400:
            return "check the model's name and the base URL, which for most hosts ends in /v1"
        if (requested := self._requested_wait() or 0) > MAX_DELAY_S:
            return f"the host asks for a wait of {requested:,.0f} s, so try again after that"
        if self._is_transient():
            if status or self.body:
                return "try again later, or choose another model with --model"
            return "check the network, the base URL and that the server is running, then try again"
        if re.search("tool|function", self.detail, re.IGNORECASE):
            return "check that this model can call tools, or choose another with --model"
        return "check the [model] settings against that, or choose another model with --model"


def refusal(endpoint: Endpoint, explanation: str) -> ProviderError:
    why = f" ({ApiError(explanation).summary(endpoint)})" if explanation else ""
    return ProviderError(
        f"{endpoint.name} refused to answer{why}; reword the task, or choose another model"
    )


def _parse(error: object, layers: int) -> ApiError:
    if layers and isinstance(error, str) and error.lstrip().startswith(("{", "[")):
        try:
            return _parse(json.loads(error), layers - 1)
        except (ValueError, RecursionError):
            return ApiError(error)
    if layers and isinstance(error, list) and error:
        return _parse(error[0], layers - 1)
    if not layers or not isinstance(error, dict):
        return ApiError(str(error or "no explanation given"))
    # Some hosts put just the status's name under "error", and the cause beside it.
    if error.get("error") and not (isinstance(error["error"], str) and error.get("message")):
        return _parse(error["error"], layers - 1)
    message = error.get("message") or error.get("detail")
    found = _parse(message, layers - 1) if message else ApiError(str(error))
    found.kind += "".join(f" {error.get(key)}" for key in ("type", "code", "status"))
    if isinstance(code := error.get("code"), int) and 400 <= code < 600:
        found.status = code
    # OpenRouter says only "Provider returned error", and passes on that provider's body here.
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        cause = _parse(metadata["raw"], layers - 1)
        found.detail += f" from {name}" if (name := metadata.get("provider_name")) else ""
        found.detail += f": {cause.detail}"
        found.kind += cause.kind
    return found
