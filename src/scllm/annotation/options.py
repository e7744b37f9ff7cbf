"""The settings of one annotation run."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Literal, get_args

from scllm._utils.errors import listing
from scllm.knowledge.marker_db import MarkerDB
from scllm.llm import LLM, Backend, backends

Strategy = Literal["grounded", "zero_shot", "cot"]

MAX_CONTEXT = 10_000
MAX_LABELS = 2000
MAX_GENES = 1000
MAX_SAMPLES = 100


@dataclass(frozen=True)
class Options:
    """Validated settings; :func:`scllm.tl.annotate` documents them."""

    llm: LLM = None
    strategy: Strategy = "grounded"
    labels: Iterable[str] | None = None
    n_genes: int | None = None
    context: str | None = None
    marker_db: MarkerDB | None = None
    use_atlas: bool = True
    n_samples: int = 1
    max_cost: float | None = None

    def __post_init__(self) -> None:
        if self.strategy not in get_args(Strategy):
            raise ValueError(
                f"Unknown strategy {self.strategy!r}. Choose from {listing(get_args(Strategy))}."
            )
        if not self.models and self.strategy != "grounded":
            raise ValueError(f"The strategy {self.strategy!r} needs an LLM. Pass `llm`, or use 'grounded'.")
        if not self.use_atlas and self.marker_db is None:
            raise ValueError("`use_atlas=False` needs a `marker_db` to take the atlas's place.")
        if self.n_genes is not None:
            check_count("n_genes", self.n_genes, MAX_GENES)
        check_count("n_samples", self.n_samples, MAX_SAMPLES)
        check_text("context", self.context)
        if self.labels is not None:
            check_count("len(labels)", len(self.vocabulary), MAX_LABELS)

    @cached_property
    def models(self) -> list[Backend]:
        """The back ends to ask."""
        return backends(self.llm)

    @cached_property
    def vocabulary(self) -> Sequence[str]:
        """The allowed labels; empty if any is."""
        if isinstance(self.labels, str):
            raise TypeError("`labels` takes a list of cell types, not one string.")
        given = () if self.labels is None else self.labels
        return list(dict.fromkeys(label for label in given if isinstance(label, str) and label.strip()))


def check_count(name: str, value: int, limit: int) -> None:
    """Reject anything but a whole number from 1 to a limit."""
    if not isinstance(value, Integral) or not 1 <= value <= limit:
        raise ValueError(f"`{name}` must be a whole number from 1 to {limit:,}, not {value!r}.")


def check_text(name: str, value: str | None) -> None:
    """Reject anything but `None` or text of a size that suits a prompt."""
    if not isinstance(value, str | None):
        raise TypeError(f"`{name}` must be text, not {type(value).__name__}.")
    if value and re.search("[\0\ud800-\udfff]", value):
        raise ValueError(f"`{name}` holds a character that cannot be saved, such as NUL.")
    if value and len(value) > MAX_CONTEXT:
        raise ValueError(f"`{name}` has {len(value):,} characters; the limit is {MAX_CONTEXT:,}.")
