"""What tokens cost, by the price list that ships inside genai-prices. Nothing is fetched."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from stella.core.log import suppress
from stella.providers.hosts import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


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


def cost(endpoint: Endpoint, tokens: Tokens) -> float | None:
    """US dollars, or None for a model with no known price."""
    listed = _look_up(endpoint, tokens)
    return None if listed is None else float(listed.total_price)


def context_window(endpoint: Endpoint) -> int | None:
    listed = _look_up(endpoint, Tokens(1, 1))
    return None if listed is None else listed.model.context_window


def _look_up(endpoint: Endpoint, tokens: Tokens) -> "PriceCalculation | None":
    if endpoint.price_list is None:
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    with suppress(LookupError):
        return genai_prices.calc_price(usage, endpoint.model, provider_id=endpoint.price_list)
    return None
