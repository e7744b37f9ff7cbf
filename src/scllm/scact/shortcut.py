"""The linear path from peaks to expression programs, cross-fitted so that it never scores its own cells.

A network with a weight per peak memorises its training cells long before it has learnt the many weak
effects. Ridge regression learns them, and its out-of-fold scores are as noisy as those of new cells, so
the layers above learn how far to trust them.
"""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

from scllm.scact.inputs import scale_rows
from scllm.scact.quality import correlation

FOLDS = 5
PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0)
# The share of the penalty that favoured axes are spared.
RELIEF = 0.9


def inverse_frequency(peaks: csr_array) -> np.ndarray:
    """Return the IDF weight of each peak."""
    cells = np.bincount(peaks.indices, minlength=peaks.shape[1])
    return np.log1p(peaks.shape[0] / (1 + cells)).astype(np.float32)


def tfidf(peaks: csr_array, idf: np.ndarray) -> csr_array:
    """Weight binary peaks, and give each cell unit length."""
    weighted = csr_array((idf[peaks.indices], peaks.indices, peaks.indptr), shape=peaks.shape)
    return scale_rows(weighted, 1 / np.sqrt(peaks @ idf**2 + 1e-9))


def fingerprints(peaks: csr_array) -> np.ndarray:
    """Identify cells by their open peaks, since barcodes get renamed and recur between samples."""
    rows = np.split(peaks.indices.astype("<i4", copy=False), peaks.indptr[1:-1])
    return np.array([crc32(row.tobytes()) for row in rows], dtype=np.int64)


def ridge(
    x: csr_array, y: np.ndarray, penalty: float | np.ndarray, axes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights and intercepts by conjugate gradients, with one pass over `x` for all columns of `y`.

    Weights along the orthonormal `axes` are penalised less.
    """
    residual = x.T @ (y - y.mean(axis=0))
    weights, direction = np.zeros_like(residual), residual.copy()
    norm = start = (residual**2).sum(axis=0)
    for _ in range(30):
        fitted = x @ direction
        penalised = direction if axes is None else direction - RELIEF * (axes.T @ (axes @ direction))
        product = x.T @ (fitted - fitted.mean(axis=0)) + penalty * penalised
        step = norm / ((direction * product).sum(axis=0) + 1e-20)
        weights += step * direction
        residual -= step * product
        norm, previous = (residual**2).sum(axis=0), norm
        if (norm <= 1e-4 * start).all():
            break
        direction = residual + norm / (previous + 1e-20) * direction
    return weights, (y - x @ weights).mean(axis=0)


def cross_fit(
    x: csr_array, y: np.ndarray, folds: np.ndarray, penalty: float, axes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weights and intercepts fitted without each fold, and the out-of-fold predictions."""
    weights, intercepts = zip(
        *(ridge(x[folds != k], y[folds != k], penalty, axes) for k in range(FOLDS)), strict=True
    )
    predicted = np.empty_like(y)
    for k in range(FOLDS):
        predicted[folds == k] = x[folds == k] @ weights[k] + intercepts[k]
    return np.stack(weights), np.stack(intercepts), predicted


def _choose_penalty(x: csr_array, y: np.ndarray, axes: np.ndarray) -> float:
    """Pick by correlation on a quarter of the cells: the layers above undo any shrinkage."""
    y, held = y[:, :8], np.arange(len(y)) % 4 == 0
    penalties = np.repeat(np.array(PENALTIES, np.float32), y.shape[1])
    y = np.tile(y, len(PENALTIES))
    r = correlation(x[held] @ ridge(x[~held], y[~held], penalties, axes)[0], y[held])
    return PENALTIES[(r * np.abs(r) * y.var(axis=0)).reshape(len(PENALTIES), -1).sum(axis=1).argmax()]


@dataclass
class Shortcut:
    """Ridge regressions, one per fold, and what is needed to apply them."""

    idf: np.ndarray
    weights: np.ndarray
    """Folds × peaks × programs, with the mean of the folds last."""
    intercepts: np.ndarray
    seen: np.ndarray
    """Fingerprints of the cells that were fitted."""
    depths: np.ndarray
    """The low end, middle and high end of their numbers of open peaks."""

    @classmethod
    def fit(cls, peaks: csr_array, programs: np.ndarray, idf: np.ndarray, axes: np.ndarray) -> "Shortcut":
        """Regress program scores on binary peaks, favouring the `axes` along which all ATAC cells differ."""
        x, seen = tfidf(peaks, idf), fingerprints(peaks)
        if len(np.unique(seen % FOLDS)) < 2:
            raise ValueError("The same peaks are open in all cells. Pass peak counts, not smoothed values.")
        penalty = _choose_penalty(x, programs, axes)
        weights, intercepts, predicted = cross_fit(x, programs, seen % FOLDS, penalty, axes)
        # Programs that chromatin does not predict fade out, instead of adding noise.
        trust = correlation(predicted, programs).clip(min=0)
        scale = (np.sqrt(trust / (trust.max() + 1e-9)) / (predicted.std(axis=0) + 1e-9)).astype(np.float32)
        weights, intercepts = (
            np.concatenate([part, part.mean(axis=0, keepdims=True)]) * scale
            for part in (weights, intercepts - predicted.mean(axis=0))
        )
        return cls(
            idf, weights, intercepts, np.unique(seen), np.percentile(np.diff(peaks.indptr), [0, 50, 100])
        )

    def folds(self, peaks: csr_array) -> np.ndarray:
        """Pick for each cell the regression that did not see it, or the mean of all for a new cell."""
        prints = fingerprints(peaks)
        return np.where(np.isin(prints, self.seen), prints % FOLDS, FOLDS)

    def weigh(self, peaks: csr_array) -> csr_array:
        """Apply TF-IDF. Signal grows with the root of depth, so unusually deep cells are scaled down."""
        depth = np.diff(peaks.indptr).clip(min=self.depths[-1])
        return scale_rows(tfidf(peaks, self.idf), np.sqrt(self.depths[-1] / depth))

    def encode(self, peaks: csr_array, folds: np.ndarray) -> tuple[csr_array, np.ndarray]:
        """Return the weighted peaks, and each cell's program scores followed by its log depth."""
        (low, middle, high), x = self.depths, self.weigh(peaks)
        summary = np.empty((len(folds), self.weights.shape[2] + 1), np.float32)
        for k in np.unique(folds):
            summary[folds == k, :-1] = x[folds == k] @ self.weights[k] + self.intercepts[k]
        summary[:, -1] = np.log(np.diff(peaks.indptr).clip(low / 2, high) / middle)
        return x, summary
