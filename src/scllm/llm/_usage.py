"""Counts of requests, tokens, seconds and money."""

import math
from dataclasses import asdict, dataclass
from functools import cache

import pandas as pd

from scllm.llm._backend import Price, Request


@dataclass
class Usage:
    """What a run asked of its models. Cached replies add to `cached` only."""

    requests: int = 0
    cached: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0
    cost: float = 0.0
    """US dollars; NaN if a model's price is unknown."""

    def to_dict(self) -> dict[str, float]:
        """Return the counts by name."""
        return asdict(self)


@dataclass(repr=False)
class Plan:
    """What a call would send, from a dry run.

    Token counts are estimates. Costs are in US dollars, and NaN for a model whose price is unknown.
    """

    prompts: pd.DataFrame
    """One row for each request that the cache cannot answer, with its exact messages."""
    cached: int
    """The number of requests that the cache can answer."""

    @property
    def requests(self) -> int:
        """The number of requests, without retries."""
        return len(self.prompts)

    @property
    def tokens(self) -> int:
        """The expected number of prompt and completion tokens."""
        return int(self.prompts[["prompt_tokens", "completion_tokens"]].to_numpy().sum())

    @property
    def cost(self) -> float:
        """The expected cost."""
        return float(self.prompts["cost"].sum(skipna=False))

    def __repr__(self) -> str:
        return (
            f"{self.requests:,} requests ({self.cached:,} more are cached), about {self.tokens:,} tokens, "
            f"cost {format_cost(self.cost)}"
        )


def format_cost(cost: float) -> str:
    """Write a cost in dollars, or as unknown."""
    return "unknown" if math.isnan(cost) else f"${cost:.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def cost_of(price: Price | None, prompt_tokens: int, completion_tokens: int) -> float:
    """Return the cost of some tokens, NaN without a price."""
    return (price[0] * prompt_tokens + price[1] * completion_tokens) / 1e6 if price else math.nan


def estimate_tokens(text: str) -> int:
    """Estimate tokens at three characters each, as gene symbols split more finely than prose."""
    return len(text) // 3 + 1


def estimate_prompt(request: Request) -> int:
    """Estimate a request's prompt tokens, with the few that frame each message."""
    return sum(estimate_tokens(message["content"]) + 4 for message in request.messages)


@cache
def listed_price(provider: str, model: str) -> Price | None:
    """Look a model up in the price list that ships with `genai-prices`."""
    import genai_prices

    def per_million(usage: genai_prices.Usage) -> float:
        # Priced at a thousand tokens, since rates rise for very long prompts.
        return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price * 1000)

    try:
        return (
            per_million(genai_prices.Usage(input_tokens=1000)),
            per_million(genai_prices.Usage(output_tokens=1000)),
        )
    except LookupError:
        return None
