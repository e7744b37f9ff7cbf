"""Welch's t-test of each cluster against the other cells, from per-cluster sums."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
from scipy import special

from scllm._utils.errors import listing
from scllm.markers.groups import Groups
from scllm.markers.matrix import SCALED, Matrix
from scllm.markers.sums import group_sums

MAX_SUMS = 400_000_000


class Summary:
    """Each cluster's sums over a matrix, and the cells that it is compared with."""

    def __init__(self, matrix: Matrix, groups: Groups) -> None:
        self.matrix, self.names, self.sizes = matrix, groups.names, groups.sizes
        if len(self.sizes) * len(matrix.var) > MAX_SUMS:
            raise ValueError(
                f"{len(self.names):,} clusters × {len(matrix.var):,} features is above the limit of "
                f"{MAX_SUMS:,}. Annotate the data in parts."
            )
        self.sums = group_sums(matrix.values, groups.codes, len(self.sizes), matrix.counted)
        everything = self.sums.sum(0), int(self.sizes.sum())
        if (broken := ~np.isfinite(everything[0]).all(1)).any():
            raise ValueError(
                f"The matrix `{matrix.name}` holds NaN or infinite values, which affect {broken.sum():,} "
                f"features ({listing(matrix.var.index[broken], 3)}). Remove them, or pass another `layer`."
            )
        self._pools = [everything] * len(self.names)

    def among(self, parents: Sequence[str | None]) -> "Summary":
        """Compare each cluster only with the others of its parent, if there are any."""
        siblings: dict[str, list[int]] = {}
        for i, parent in enumerate(parents):
            if parent is not None:
                siblings.setdefault(parent, []).append(i)
        narrowed = copy(self)
        narrowed._pools = list(self._pools)
        for members in siblings.values():
            pool = sum(self.sums[i] for i in members), int(self.sizes[members].sum())
            for i in members:
                if pool[1] - self.sizes[i] > 1:
                    narrowed._pools[i] = pool
        return narrowed

    def n_compared(self, i: int) -> int:
        """Return the number of cells that a cluster is compared with."""
        return self._pools[i][1] - int(self.sizes[i])

    @property
    def has_fractions(self) -> bool:
        """Whether a positive value means that a cell expresses the gene."""
        return self.matrix.kind != SCALED and self._residual is None

    @cached_property
    def _residual(self) -> np.ndarray | None:
        return self.matrix.residual_variance

    def averages(self, i: int, columns: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean, mean square and fraction expressing of a cluster, and of the rest."""
        own, pool = self.sums[i, columns], self._pools[i][0]
        return (own / max(self.sizes[i], 1)).T, ((pool[columns] - own) / max(self.n_compared(i), 1)).T

    def fractions(self, averages: np.ndarray) -> np.ndarray:
        """Return the fraction of cells expressing each gene; for translated RNA, the expected fraction."""
        if self._residual is None:
            return averages[2].astype(np.float32)
        return np.clip(averages[0] / self._level_when_expressed, 0, 1).astype(np.float32)

    @cached_property
    def _level_when_expressed(self) -> np.ndarray:
        # For values that are zero or near one level, that level is the mean square over the mean.
        mean, square, _ = (self.sums.sum(0) / self.sizes.sum()).T
        return np.maximum(square + self._residual, 1e-9) / np.maximum(mean, 1e-9)

    def test(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the t statistic of every feature, and its degrees of freedom."""
        own, rest = self.averages(i)
        n_own, n_rest = max(self.sizes[i], 2), max(self.n_compared(i), 2)
        first, second = self._squared_error(own, n_own), self._squared_error(rest, n_rest)
        difference = own[0] - rest[0]
        difference[np.abs(difference) <= 1e-12 * np.abs(own[0])] = 0  # Rounding in a constant feature.
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = difference / np.sqrt(first + second)
            freedom = (first + second) ** 2 / (first**2 / (n_own - 1) + second**2 / (n_rest - 1))
        scores[np.isnan(scores)], freedom[np.isnan(freedom)] = 0, 1
        return scores, freedom

    def _squared_error(self, averages: np.ndarray, n: int) -> np.ndarray:
        error = np.maximum(averages[1] - averages[0] ** 2, 0) / (n - 1)
        return error if self._residual is None else error + self._residual / n


def top(scores: np.ndarray, eligible: np.ndarray, n: int) -> np.ndarray:
    """Return the `n` eligible features with the highest scores, best first, ties in feature order."""
    values = scores[eligible]
    best = (
        np.flatnonzero(values >= np.partition(values, -n)[-n]) if n < len(values) else np.arange(len(values))
    )
    return eligible[best[np.argsort(-values[best], kind="stable")[:n]]]


def p_values(scores: np.ndarray, freedom: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the wanted features' two-sided p-values, plain and Benjamini–Hochberg adjusted over all."""
    plain = 2 * special.stdtr(freedom[wanted], -np.abs(scores[wanted]))
    # Only p-values below this bound can lower an adjusted one, and t's tails are wider than the normal's.
    bound = np.clip(plain.max(initial=0) * len(scores), 1e-300, 1)
    near = np.abs(scores) >= -special.ndtri(bound / 2)
    near[wanted] = True
    ordered = np.sort(2 * special.stdtr(freedom[near], -np.abs(scores[near])))
    adjusted = np.minimum.accumulate((ordered * len(scores) / np.arange(1, len(ordered) + 1))[::-1])[::-1]
    return plain, np.minimum(adjusted[np.searchsorted(ordered, plain)], 1)
