"""Sums of each gene within each group of cells, from one compiled pass over the matrix.

Sums of row chunks add up, so matrices on disk and on a cluster use the same kernels.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from scipy import sparse

TARGET_SUM = 1e4
# Values in one chunk of a matrix on disk.
_CHUNK = 2**24
_TABLED_COUNTS = 16

# Releasing the GIL under Python threads compiles several times faster than `parallel=True`.
_kernel = numba.njit(nogil=True, cache=True, error_model="numpy")


@numba.njit(inline="always")
def _line(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, i: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of one row or column and their positions, which dense lines share."""
    return data[indptr[i] : indptr[i + 1]], indices[indptr[i] * (len(indices) == len(data)) :]


@numba.njit(inline="always")
def _add(cell: np.ndarray, column: int, value: float) -> None:
    cell[column, 0] += value
    cell[column, 1] += value * value
    cell[column, 2] += value > 0


@_kernel
def _add_rows(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    counted: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in rows:
        values, columns = _line(data, indices, indptr, row)
        target, scale = out[groups[row]], 0.0
        if len(counted):
            for k in range(len(values)):
                scale += values[k] * counted[columns[k]]
            scale = TARGET_SUM / scale if scale else 1.0
            # Nearly all counts are small, so their logarithms are taken once for the cell.
            for count in range(_TABLED_COUNTS):
                table[count] = math.log1p(count * scale)
        for k in range(len(values)):
            value: Any = np.float64(values[k])
            if scale:
                tabled = 0 <= value < _TABLED_COUNTS and value == int(value)
                value = table[int(value)] if tabled else math.log1p(value * scale)
            _add(target, columns[k], value)


@_kernel
def _add_columns(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    groups: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    for column in columns:
        values, rows = _line(data, indices, indptr, column)
        for k in range(len(values)):
            row = rows[k]
            value: Any = np.float64(values[k])
            if len(scales) and value:
                value = math.log1p(value * scales[row])
            _add(out[groups[row]], column, value)


@_kernel
def _add_totals(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, counted: np.ndarray, out: np.ndarray
) -> None:
    for column in range(len(counted)):
        values, rows = _line(data, indices, indptr, column)
        for k in range(len(values)):
            out[rows[k]] += values[k] * counted[column]


def group_sums(
    matrix: Any, groups: np.ndarray, n_groups: int, counted: np.ndarray | None = None
) -> np.ndarray:
    """Return the sum, sum of squares and number of positive values, shaped groups × features × 3.

    Parameters
    ----------
    matrix
        Cells × features: dense, CSR or CSC; in memory, on disk or a dask array.
    groups
        Each cell's group, from 0 to `n_groups - 1`.
    n_groups
        The number of groups.
    counted
        If given, each cell is scaled to 10,000 over these features and log-transformed on the way.
    """
    if hasattr(matrix, "to_delayed"):
        return _dask_sums(matrix, groups, n_groups, counted)
    out = np.zeros((n_groups, matrix.shape[1], 3))
    if in_memory(matrix):
        _accumulate(matrix, groups, counted, out)
    elif getattr(matrix, "format", None) == "csc":
        scales = None
        if counted is not None:
            scales = _scales(sum(_totals(matrix[:, part], counted[part]) for part in _chunks(matrix, 1)))
        for part in _chunks(matrix, 1):
            _by_columns(matrix[:, part], groups, scales, out[:, part])
    else:
        for part in _chunks(matrix, 0):
            _accumulate(matrix[part], groups[part], counted, out)
    return out


def in_memory(matrix: Any) -> bool:
    """Tell whether a matrix is a NumPy or SciPy one."""
    return isinstance(matrix, np.ndarray) or sparse.issparse(matrix)


def _chunks(matrix: Any, axis: int) -> Iterator[slice]:
    """Cut a matrix on disk into slices of a bounded number of stored values."""
    length = matrix.shape[axis]
    before = (
        matrix.group["indptr"][:] if hasattr(matrix, "format") else np.arange(length + 1) * matrix.shape[1]
    )
    cuts = np.searchsorted(before, np.arange(_CHUNK, before[-1], _CHUNK))
    return (slice(int(start), int(end)) for start, end in pairwise(np.unique([0, *cuts, length])))


def _dask_sums(matrix: Any, groups: np.ndarray, n_groups: int, counted: np.ndarray | None) -> np.ndarray:
    import dask

    matrix = matrix.rechunk({1: -1})
    edges = pairwise(np.cumsum([0, *matrix.chunks[0]]))
    parts = [
        dask.delayed(group_sums)(block, groups[start:end], n_groups, counted)
        for block, (start, end) in zip(matrix.to_delayed().ravel(), edges, strict=True)
    ]
    while len(parts) > 1:
        parts = [sum(parts[i + 1 : i + 4], parts[i]) for i in range(0, len(parts), 4)]
    return parts[0].compute()


def _accumulate(matrix: Any, groups: np.ndarray, counted: np.ndarray | None, out: np.ndarray) -> None:
    if getattr(matrix, "format", None) == "csc" or (isinstance(matrix, np.ndarray) and np.isfortran(matrix)):
        _by_columns(matrix, groups, None if counted is None else _scales(_totals(matrix, counted)), out)
        return
    # A task owns whole groups, so threads never share an output row and the result is repeatable.
    order = np.argsort(groups, kind="stable")
    ends = np.cumsum(np.bincount(groups))
    cuts = np.unique(ends[np.searchsorted(ends, np.linspace(0, len(groups), 65))])
    add = partial(_add_rows, *_flat(matrix))
    weights = np.empty(0) if counted is None else counted.astype(np.float64)
    _in_threads(lambda rows: add(rows, groups, weights, np.empty(_TABLED_COUNTS), out), np.split(order, cuts))


def _by_columns(matrix: Any, groups: np.ndarray, scales: np.ndarray | None, out: np.ndarray) -> None:
    add = partial(_add_columns, *_flat(matrix.T))
    factors = np.empty(0) if scales is None else scales
    _in_threads(lambda part: add(part, groups, factors, out), np.array_split(np.arange(matrix.shape[1]), 64))


def _totals(matrix: Any, counted: np.ndarray) -> np.ndarray:
    totals = np.zeros(matrix.shape[0])
    _add_totals(*_flat(matrix.T), counted, totals)
    return totals


def _scales(totals: Any) -> np.ndarray:
    return TARGET_SUM / np.where(totals == 0, TARGET_SUM, totals)


def _flat(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a matrix as CSR arrays, with one row's indices if it is dense. Nothing usual is copied."""
    if matrix.dtype.kind not in "iuf" or matrix.dtype == np.float16:
        matrix = matrix.astype(np.float32)
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return np.asarray(matrix.data), _unsigned(matrix.indices), matrix.indptr
    starts = np.arange(matrix.shape[0] + 1) * matrix.shape[1]
    return np.ascontiguousarray(matrix).ravel(), np.arange(matrix.shape[1], dtype=np.uint32), starts


def _unsigned(array: np.ndarray) -> np.ndarray:
    """Spare the kernels a test for negative indices."""
    return np.asarray(array).view(f"u{array.itemsize}")


def _in_threads(work: Any, tasks: list[np.ndarray]) -> None:
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        list(pool.map(work, sorted(tasks, key=len, reverse=True)))
