"""A linear translation from LSI, mixed in as far as held-out cells favour it.

Where RNA is very noisy, its own principal components are poorly known, and regressing genes directly on
the axes of the chromatin does better than the network.
"""

import numpy as np
from scipy.sparse import csr_array

from scllm.scact.inputs import variance

PAIRS_PER_AXIS = 10


def regress(lsi: np.ndarray, expression: csr_array, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all genes' slopes and intercepts. Each axis is shrunk by how little it says about `genes`."""
    centre = lsi.mean(axis=0)
    basis, triangle = np.linalg.qr(lsi - centre)
    effects = (expression.T @ basis).T
    # On an axis that explains nothing, a gene's squared effect is on average its variance.
    strength = (effects[:, genes] ** 2).sum(axis=1) / variance(expression)[genes].sum()
    effects *= 1 - 1 / strength.clip(min=1)[:, None]
    slopes = np.linalg.lstsq(triangle, effects, rcond=1e-4)[0].astype(np.float32)
    return slopes, expression.mean(axis=0) - centre @ slopes


def best_share(network: np.ndarray, linear: np.ndarray, truth: np.ndarray) -> float:
    """Return the share of the linear prediction, from 0 to 1, that gives the least squared error."""
    step = linear - network
    return float(np.clip(((truth - network) * step).sum() / (np.square(step).sum() + 1e-9), 0, 1))
