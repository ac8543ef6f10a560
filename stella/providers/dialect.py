"""What one host wants in a request, beyond its wire format. Most of it is learned from refusals.

A host that names a field in an error gets the request again without it, and is not sent it again.
"""

import re
from urllib.parse import urlsplit

from stella.providers.hosts import Endpoint
from stella.providers.messages import Json
from stella.providers.retries import ApiError

# The Messages format requires a limit, and thinking counts towards it.
MESSAGES_LIMIT = 64_000
# Sent none, OpenRouter wants credit for the longest reply that the model could give.
OPENROUTER_LIMIT = 32_000
# A default limit that thinking used up is doubled, as far as this.
_HIGHEST_LIMIT = 128_000
# No useful reply fits in less.
_LOWEST_LIMIT = 256
_LIMIT_FIELDS = {"messages": "max_tokens", "chat": "max_tokens", "responses": "max_output_tokens"}

# The fields that a request can do without, and how an error names each.
_OPTIONAL_FIELDS = {
    "stream_options": r"stream_?options|include_usage",
    "include": r"['\"`]include['\"`\\\[]|: include\b|encrypted.content is not supported",
    "prompt_cache_key": r"prompt_cache_key",
    "cache_control": r"cache_control",
    "stream": r"['\"`]stream['\"`\\]|(tools with|not support) stream|streaming is not supported",
}
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_NEEDS_REASONING = re.compile(
    r"missing\W+reasoning.content|reasoning.content.{0,40}(passed back|missing)"
)
_REJECTS_REASONING = re.compile(r"reasoning_(content|details)|['\"`.]reasoning['\"`\\]")
_MAXIMUM = re.compile(
    r"(?:tokens: \d+ > |supports at most |\[1, ?|less than or equal to `?|model limit of )(\d{3,9})"
)
_AFFORDABLE = re.compile(r"can only afford (\d{1,9})")


class Dialect:
    """Adapts request bodies to one host."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._is_configured = endpoint.max_output_tokens is not None
        self._wanted = endpoint.max_output_tokens or _default_limit(endpoint)
        # What the model or its window allows, and what the account's credit last allowed.
        self._maximum: int | None = None
        self._affordable: int | None = None
        if endpoint.context_window and self._wanted and not self._is_configured:
            self._maximum = max(endpoint.context_window // 4, _LOWEST_LIMIT)
        self._limit_field = _LIMIT_FIELDS[endpoint.format]
        self._omitted: set[str] = set()
        self._is_chat = endpoint.format == "chat"
        # OpenRouter translates reasoning itself.
        is_deepseek = "deepseek" in f"{endpoint.host} {endpoint.model}".lower()
        self._needs_reasoning = self._is_chat and is_deepseek and not _is_openrouter(endpoint)
        self._rejects_reasoning = False

    @property
    def output_limit(self) -> int | None:
        """The limit on a reply's tokens that is sent. None leaves it to the host."""
        return min(filter(None, (self._wanted, self._maximum, self._affordable)), default=None)

    def apply(self, body: Json) -> Json:
        body = {key: value for key, value in body.items() if key not in self._omitted}
        if limit := self.output_limit:
            body[self._limit_field] = limit
        if self._needs_reasoning or self._rejects_reasoning:
            body["messages"] = [self._with_reasoning(entry) for entry in body["messages"]]
        return body

    def learn(self, error: ApiError, body: Json) -> bool:
        """Whether the refusal of this body taught something that makes another try worth while."""
        if error.status in (401, 403, 429):
            return False
        text = error.body.lower()
        self._learn_limit(error, text)
        if not error.is_too_long and self.apply(body) == body:
            self._learn_field(text, body)
        return self.apply(body) != body

    def reply_was_cut(self, *, has_reasoning: bool) -> None:
        """Allow the next reply more, if the limit was Stella's own choice."""
        # There may be more credit by now.
        self._affordable = None
        if has_reasoning and self._wanted and not self._is_configured:
            self._wanted = min(2 * self._wanted, _HIGHEST_LIMIT)

    def _learn_limit(self, error: ApiError, text: str) -> None:
        sent = self.output_limit
        if found := _AFFORDABLE.search(text):
            # A little less, since each reply uses up some of the credit.
            if _LOWEST_LIMIT <= (limit := int(found[1]) * 9 // 10) < (sent or limit + 1):
                self._affordable = limit
        elif sent and (found := _MAXIMUM.search(text)) and re.search(r"max\w*.tokens", text):
            self._maximum = min(sent, max(int(found[1]), _LOWEST_LIMIT))
        elif sent and (window := error.stated_window) and re.search(rf"\b{sent}\b", text):
            # The host wants room for the whole limit, so it may not be the prompt that is too long.
            self._maximum = min(sent, max(window // 4, _LOWEST_LIMIT))
        elif sent and self._is_chat and re.search(r"use\W+max_completion_tokens", text):
            self._omitted.add("max_tokens")
            self._limit_field = "max_completion_tokens"

    def _learn_field(self, text: str, body: Json) -> None:
        for name, pattern in _OPTIONAL_FIELDS.items():
            if name in body and re.search(pattern, text):
                self._omitted |= {name, "stream_options"} if name == "stream" else {name}
                return
        if self._is_chat and not self._rejects_reasoning:
            if _NEEDS_REASONING.search(text):
                self._needs_reasoning = True
            elif _REJECTS_REASONING.search(text):
                self._rejects_reasoning = True

    def _with_reasoning(self, entry: Json) -> Json:
        if entry["role"] != "assistant":
            return entry
        if self._rejects_reasoning:
            return {key: value for key, value in entry.items() if key not in _REASONING_FIELDS}
        # DeepSeek wants it on every reply, even another model's, and refuses an empty one.
        reasoning = entry.get("reasoning_content") or entry.get("reasoning") or " "
        return entry | {"reasoning_content": reasoning}


def _is_openrouter(endpoint: Endpoint) -> bool:
    hostname = f".{urlsplit(endpoint.url).hostname}"
    return endpoint.provider == "openrouter" or hostname.endswith(".openrouter.ai")


def _default_limit(endpoint: Endpoint) -> int | None:
    """Other hosts are sent none: they disagree on its name and range, and each has a default."""
    if endpoint.format == "messages":
        return MESSAGES_LIMIT
    return OPENROUTER_LIMIT if _is_openrouter(endpoint) else None
