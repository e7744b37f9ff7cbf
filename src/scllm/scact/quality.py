"""Measures of how well a translation matches measured expression."""

import numpy as np
from scipy.sparse import csr_array

from scllm.scact.inputs import variance

N_SCORED_GENES = 200


def correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Pearson's r for each column, and 0 where either side is constant."""
    first, second = (x - x.mean(axis=0, dtype=np.float64) for x in (first, second))
    spread = np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    return (first * second).sum(axis=0) / np.where(spread > 1e-12, spread, np.inf)


def most_variable(expression: csr_array, n_genes: int = N_SCORED_GENES) -> np.ndarray:
    """Return the columns that vary most."""
    return np.argsort(-variance(expression), kind="stable")[:n_genes]
