"""Decide which model is meant, where it is served, which key may go there, and what it costs."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias
from urllib.parse import urlsplit

from stella.config.settings import ModelSettings
from stella.core import log
from stella.core.errors import UsageError
from stella.core.imports import guarded_import

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

Format: TypeAlias = Literal["messages", "responses", "chat"]


@dataclass(frozen=True)
class Preset:
    """A provider's defaults, and the environment variables that configure it."""

    url: str | None
    key_variables: tuple[str, ...] = ()
    default_model: str | None = None
    # The provider's id in genai-prices.
    price_list: str | None = None
    url_variable: str | None = None

    @property
    def has_key(self) -> bool:
        return any(map(_getenv, self.key_variables))


# With no model named, the first of these that has a key is used.
PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com",
        key_variables=("ANTHROPIC_API_KEY",),
        default_model="claude-sonnet-5-5",
        price_list="anthropic",
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "openai": Preset(
        "https://api.openai.com/v1",
        key_variables=("OPENAI_API_KEY",),
        default_model="gpt-6.2-sol",
        price_list="openai",
        url_variable="OPENAI_BASE_URL",
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        default_model="anthropic/claude-sonnet-5.5",
        price_list="openrouter",
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-3.8-flash",
        price_list="google",
    ),
    "ollama": Preset("http://localhost:11434/v1"),
    "local": Preset(None),
}

_NO_MODEL = """\
no model is named and no API key is set. To get going, do one of these:
  set a key           ANTHROPIC_API_KEY, OPENAI_API_KEY, OPENROUTER_API_KEY or GEMINI_API_KEY
  use a local model   --model ollama/NAME, or --model local/NAME --base-url URL
  replay a file       --model script/FILE
  take the tour       stella demo (needs no key and no network)"""


@dataclass(frozen=True)
class Tokens:
    """The token counts of one reply. `input` is the whole prompt, cached parts included."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0

    def __post_init__(self) -> None:
        if not all(type(count) is int and count >= 0 for count in vars(self).values()):
            raise ValueError("a token count is not a whole number")


@dataclass(frozen=True)
class Endpoint:
    """One model, with its base URL, its wire format and the key that may be sent there."""

    provider: str
    model: str
    url: str
    format: Format
    key_variable: str | None
    key: str | None = field(repr=False)
    # As the settings give them.
    context_window: int | None = None
    max_output_tokens: int | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def host(self) -> str:
        """The host and port, which are safe to show: a URL's other parts can hold a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def context_advice(self) -> str:
        """What to do about a conversation that cannot be made to fit."""
        if self.provider == "ollama":
            return "start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or start a new conversation"
        if self.provider == "local":
            return "give the server a larger context window, or start a new conversation"
        return "start a new conversation, or choose a model with a larger context"

    def price(self, tokens: Tokens) -> "PriceCalculation | None":
        """By the price lists that ship inside genai-prices: the host's, or else the provider's."""
        price_list = PRESETS[self.provider].price_list
        if price_list is None:
            return None
        with guarded_import():
            import genai_prices

        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
        )
        address = f"https://{self.host}{urlsplit(self.url).path}"
        with log.suppress(LookupError):
            return genai_prices.calc_price(usage, self.model, provider_api_url=address)
        try:
            return genai_prices.calc_price(usage, self.model, provider_id=price_list)
        except LookupError:
            log.debug("the price list %s has no %s", price_list, self.model)
            return None


def find_endpoint(settings: ModelSettings) -> Endpoint:
    if settings.base_url and not settings.name:
        # Otherwise whichever key happened to be set would go to that host.
        raise UsageError(
            "a base URL needs a model too, to say which key may be sent there; "
            "add --model local/NAME to send none, or --model PROVIDER/NAME"
        )
    provider, _, model = (settings.name or _default_name()).partition("/")
    if provider not in PRESETS:
        raise UsageError(
            f"the model {settings.name!r} names no known provider; write it as PROVIDER/NAME, "
            f"where PROVIDER is one of {', '.join(PRESETS)} or script"
        )
    if not model.strip() or not model.isprintable():
        raise UsageError(f"the model {settings.name!r} needs a name; write it as {provider}/NAME")
    url, wire_format = _route(provider, _base_url(provider, settings))
    variable, key = _key(provider)
    limits = settings.context_window, settings.max_output_tokens
    return Endpoint(provider, model, url, wire_format, variable, key, *limits)


def _default_name() -> str:
    for provider, preset in PRESETS.items():
        if preset.has_key:
            return f"{provider}/{preset.default_model}"
    raise UsageError(_NO_MODEL)


def _base_url(provider: str, settings: ModelSettings) -> str:
    preset = PRESETS[provider]
    url = settings.base_url or _getenv(preset.url_variable) or preset.url
    if url is None:
        raise UsageError(
            f"{provider}/ needs the server's address; add --base-url, such as http://127.0.0.1:8080/v1"
        )
    source = "the base URL" if settings.base_url else preset.url_variable
    if not _is_http_url(url):
        raise UsageError(
            f"{source} is not an http or https address; write it like http://127.0.0.1:8080/v1"
        )
    # The SDKs would put the endpoint's path after it, inside the query.
    if "?" in url or "#" in url:
        raise UsageError(f"{source} cannot have a ? or # part; end it before that")
    return url.rstrip("/")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and url.isprintable() and " " not in url


def _route(provider: str, url: str) -> tuple[str, Format]:
    """The base URL as its SDK wants it, and the wire format. A full endpoint URL implies one."""
    if provider == "anthropic" or url.endswith("/v1/messages"):
        return url.removesuffix("/messages").removesuffix("/v1"), "messages"
    # OpenAI's current models refuse tools in Chat Completions unless reasoning is turned off,
    # while most compatible hosts support nothing else.
    if url.endswith("/responses") or f".{urlsplit(url).hostname}".endswith(".api.openai.com"):
        return url.removesuffix("/responses"), "responses"
    return url.removesuffix("/chat/completions"), "chat"


def _key(provider: str) -> tuple[str | None, str | None]:
    """The variable that holds this provider's key, and the key."""
    variables = PRESETS[provider].key_variables
    for variable in variables:
        if key := _getenv(variable):
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"{variable} holds a character that no key has; copy it again")
            return variable, key
    if variables:
        raise UsageError(
            f"{provider}/ needs a key; set {variables[0]}, "
            "or use --model local/NAME with --base-url for a server that takes none"
        )
    return None, None


def _getenv(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""
