"""In-silico perturbation: close peaks, translate again, and compare with closing similar peaks."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from scllm.scact.fitted import Fitted
from scllm.scact.inputs import Accessibility
from scllm.scact.peaks import incidence, match, overlaps

N_SIMILAR = 100


def perturb(
    model: Fitted,
    source: Accessibility,
    regions: pd.DataFrame,
    *,
    groups: pd.Series,
    genes: np.ndarray,
    n_controls: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the mean change of each gene in each group, beside that of the controls."""
    inside, chosen = overlaps(regions, model.peaks)
    if len(missed := regions.drop(index=np.unique(inside))):
        chrom, start, end = missed.iloc[0]
        raise ValueError(
            f"{len(missed)} of the regions, such as {chrom}:{start}-{end}, hold no peak of the model."
        )
    mapping = match(source.peaks, model.peaks)
    n_open = np.sum([block.sum(axis=0) for block in source.chunks(mapping)], axis=0)
    closures = [np.unique(chosen), *_controls(np.unique(chosen), n_open, n_controls, rng)]
    codes, names = pd.factorize(groups, sort=True)
    member = np.flatnonzero(codes >= 0)
    membership = incidence(member, codes[member], (len(codes), len(names)))

    changes, start = np.zeros((len(closures), len(names), len(genes))), 0
    for block in source.chunks(mapping):
        # Closing a peak changes a cell's fingerprint, but must not change the regression that scores it.
        folds = model.shortcut.folds(block)
        before = model.decode(model.encode(block, folds)[1], genes)
        for change, closed in zip(changes, closures, strict=True):
            if len(rows := np.flatnonzero(block[:, closed].sum(axis=1))):
                after = model.decode(model.encode(_close(block[rows], closed), folds[rows])[1], genes)
                change += membership[start + rows].T @ (after - before[rows])
        start += block.shape[0]
    changes /= membership.sum(axis=0)[:, None]

    mean, spread = changes[1:].mean(axis=0), changes[1:].std(axis=0, ddof=1)
    return pd.DataFrame(
        {
            "group": np.repeat(names, len(genes)),
            "gene": np.tile(model.genes.index[genes], len(names)),
            "change": changes[0].ravel(),
            "control_mean": mean.ravel(),
            "control_sd": spread.ravel(),
            "z": ((changes[0] - mean) / np.where(spread > 0, spread, np.nan)).ravel(),
        }
    )


def _controls(chosen: np.ndarray, n_open: np.ndarray, n_sets: int, rng: np.random.Generator) -> np.ndarray:
    """Draw sets of other peaks, each peak open in about as many cells as the one that it stands for."""
    others = np.setdiff1d(np.arange(len(n_open)), chosen)
    if len(others) < len(chosen):
        raise ValueError("The regions hold most of the model's peaks, which leaves too few as controls.")
    others = others[np.lexsort((rng.random(len(others)), n_open[others]))]
    low, high = (np.searchsorted(n_open[others], n_open[chosen], side) for side in ("left", "right"))
    width = min(N_SIMILAR, len(others))
    first = (rng.integers(low, high, (n_sets, len(chosen)), endpoint=True) - width // 2).clip(
        0, len(others) - width
    )
    return others[first + rng.integers(width, size=first.shape)]


def _close(peaks: csr_array, closed: np.ndarray) -> csr_array:
    peaks.data[np.isin(peaks.indices, closed)] = 0
    peaks.eliminate_zeros()
    return peaks
