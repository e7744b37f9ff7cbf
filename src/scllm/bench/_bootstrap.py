"""Intervals by resampling items."""

from collections.abc import Callable

import numpy as np

N_RESAMPLES = 1000
_BLOCK = 2**22


def estimate(
    values: np.ndarray,
    weights: np.ndarray | None = None,
    combine: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Return the estimate and the ends of its 95% percentile interval, stacked on the first axis.

    `values` is items × statistics, with NaN where an item has none. Each statistic is averaged, with
    `weights` if given, and `combine` maps the averages, on the last axis, to the final scores.
    The resamples depend only on the number of items, so methods on the same items are paired.
    """
    n_items, rng = len(values), np.random.default_rng(0)
    weights = np.ones(n_items) if weights is None else weights
    filled, present = np.nan_to_num(values), ~np.isnan(values)

    def scores(counts: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return combine((counts * weights) @ filled / ((counts * weights) @ present))

    blocks = np.array_split(np.arange(N_RESAMPLES), min(N_RESAMPLES, 1 + N_RESAMPLES * n_items // _BLOCK))
    draws = np.vstack(
        [scores(rng.multinomial(n_items, np.full(n_items, 1 / n_items), len(b))) for b in blocks]
    )
    ends = np.full((2, draws.shape[1]), np.nan)
    defined = ~np.isnan(draws).all(0)
    ends[:, defined] = np.nanpercentile(draws[:, defined], [2.5, 97.5], axis=0)
    return np.vstack([scores(np.ones(n_items)), ends])
