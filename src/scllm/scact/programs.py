"""Expression programs: the principal components through which all genes are predicted."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from scllm.scact.inputs import variance
from scllm.scact.quality import most_variable

N_PROGRAMS = 48
N_GENES = 3000
MAX_CELLS = 20_000
# Standardising brings out the markers of rare types; this keeps it from inflating stray counts.
SPREAD_FLOOR = 0.3


class Programs(NamedTuple):
    """Log-normalised expression is about `scores @ loadings + means`."""

    scores: np.ndarray
    """Cells × programs, with a total variance of 1."""
    loadings: np.ndarray
    means: np.ndarray
    genes: np.ndarray
    """The variable genes that define the programs."""
    spreads: np.ndarray
    """What those genes were divided by."""


def find_programs(expression: csr_array, training: np.ndarray, rng: np.random.Generator) -> Programs:
    """Find the programs in the `training` rows, and score all rows."""
    sample = expression[np.sort(rng.permutation(training)[:MAX_CELLS])]
    means, variances = sample.mean(axis=0), variance(sample)
    genes = _variable_genes(sample, means, variances)
    spreads = np.sqrt(variances[genes]).astype(np.float32) + SPREAD_FLOOR
    standard = (sample[:, genes].toarray() - means[genes]) / spreads
    _, strength, axes = randomized_svd(standard, N_PROGRAMS, random_state=rng.integers(2**31))
    if strength[0] < 1e-2:
        raise ValueError("All RNA cells have the same expression, so there is nothing to learn.")
    axes = axes[strength > 1e-4 * strength[0]].T
    axes /= np.sqrt((standard @ axes).var(axis=0).sum())
    loadings = (sample.T @ np.linalg.pinv(standard @ axes).T).T
    weights = axes / spreads[:, None]
    return Programs(expression[:, genes] @ weights - means[genes] @ weights, loadings, means, genes, spreads)


def _variable_genes(sample: csr_array, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Take the genes that vary most, then those that vary more than others of their abundance."""
    by_mean = pd.Series(variances).iloc[np.argsort(means, kind="stable")]
    excess = (
        (by_mean - by_mean.rolling(101, center=True, min_periods=1).median()).sort_index().to_numpy(copy=True)
    )
    excess[most_variable(sample, N_GENES // 3)] = np.inf
    return np.sort(np.argsort(-excess, kind="stable")[:N_GENES])
