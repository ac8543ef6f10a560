"""What tokens cost, by the price list that ships inside genai-prices. Nothing is fetched."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


@dataclass(frozen=True)
class Tokens:
    # The whole prompt, of which the two cache counts are parts.
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0

    def __post_init__(self) -> None:
        if not all(type(count) is int and count >= 0 for count in vars(self).values()):
            raise ValueError("a token count is not a whole number")


def cost(tokens: Tokens, price_list: str | None, model: str) -> float | None:
    """US dollars, or None for a model with no known price."""
    listed = _look_up(tokens, price_list, model)
    return None if listed is None else float(listed.total_price)


def context_window(price_list: str | None, model: str) -> int | None:
    listed = _look_up(Tokens(1, 1), price_list, model)
    return None if listed is None else listed.model.context_window


def _look_up(tokens: Tokens, price_list: str | None, model: str) -> "PriceCalculation | None":
    if price_list is None:
        return None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    try:
        return genai_prices.calc_price(usage, model, provider_id=price_list)
    except LookupError:
        return None
