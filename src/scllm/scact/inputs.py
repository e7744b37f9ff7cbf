"""Read open peaks, RNA counts and labels from containers, without changing them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_array, vstack

from scllm._utils.errors import listing
from scllm.scact.peaks import locate

CHUNK = 1024
# No log-normalised value comes near this, and unlogged data of any depth exceeds it.
MAX_LOG = 20


def modality(data: AnnData | MuData, name: str) -> AnnData:
    """Return a MuData's modality, or an AnnData itself."""
    if not isinstance(data, AnnData | MuData):
        raise TypeError(f"Expected a MuData or an AnnData, not {type(data).__name__}.")
    if isinstance(data, MuData) and name not in data.mod:
        raise ValueError(f"There is no modality {name!r}, only {listing(data.mod)}. Pass `atac=` or `rna=`.")
    adata = data.mod[name] if isinstance(data, MuData) else data
    if 0 in adata.shape:
        raise ValueError(f"The modality {name!r} is empty.")
    return adata


def column(data: AnnData | MuData, mod: str, key: str) -> pd.Series:
    """Return a modality's column as text, looking in the parent too. Missing values stay missing."""
    adata = modality(data, mod)
    if key in adata.obs:
        values = adata.obs[key]
    elif name := next((name for name in (f"{mod}:{key}", key) if name in data.obs), None):
        values = data.obs[name].reindex(adata.obs_names)
    else:
        raise ValueError(f"{key!r} is not a column of {mod!r}, which has {listing(adata.obs.columns)}.")
    return values.astype(object).map(str, na_action="ignore").astype(object)


def _rows(matrix: Any, start: int, stop: int, what: str) -> csr_array:
    """Copy some rows of a matrix that is in memory, on disk or in dask."""
    block = matrix[start:stop]
    block = csr_array(block.compute() if hasattr(block, "compute") else block, dtype=np.float32, copy=True)
    if not np.isfinite(block.data).all():
        raise ValueError(f"The {what} matrix holds NaN or infinity.")
    block.sum_duplicates()
    block.eliminate_zeros()
    return block


def _chunks(matrix: Any, what: str) -> Iterator[csr_array]:
    for start in range(0, matrix.shape[0], CHUNK):
        block = _rows(matrix, start, start + CHUNK, what)
        if (block.data < 0).any():
            raise ValueError(f"The {what} matrix has negative values. Put counts in `.layers['counts']`.")
        yield block


class _Source(NamedTuple):
    name: str
    matrix: Any
    var: pd.DataFrame
    sample: np.ndarray


def _unscaled(adata: AnnData, what: str, layer: str | None = None) -> list[_Source]:
    """List the matrices that have not been centred."""
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"The {what} has no layer {layer!r}, only {listing(filter(None, adata.layers))}.")
    places = [] if layer else [("X", adata.X, adata.var)]
    if (key := layer or "counts") in adata.layers:
        places.append((f"layers[{key!r}]", adata.layers[key], adata.var))
    if adata.raw is not None and not layer:
        places.append(("raw.X", adata.raw.X, adata.raw.var))
    sources = [_Source(*at, _rows(at[1], 0, CHUNK, what).data) for at in places if at[1] is not None]
    if not (sources := [source for source in sources if (source.sample >= 0).all()]):
        raise ValueError(
            f"The {what} matrix is missing or scaled (it has negative values). Keep counts in `.X`, "
            "`.layers['counts']` or `.raw`."
        )
    return sources


def binarize(matrix: csr_array) -> csr_array:
    """Set each stored value to 1, in place."""
    matrix.data[:] = 1
    matrix.sort_indices()
    return matrix


class Accessibility:
    """Which peaks are open in which cells. Counts and TF-IDF values say the same."""

    def __init__(self, adata: AnnData) -> None:
        self.name, self._matrix, self.var, _ = _unscaled(adata, "ATAC")[0]
        self.peaks = locate(self.var)
        self.annotation = adata.uns.get("atac", {}).get("peak_annotation")

    def chunks(self, mapping: csr_array | None = None) -> Iterator[csr_array]:
        """Yield binary blocks of cells, carried over to other peaks by `mapping`."""
        for block in _chunks(self._matrix, "ATAC"):
            yield binarize(block if mapping is None else block @ mapping)

    def load(self, mapping: csr_array | None = None) -> csr_array:
        """Return all cells at once."""
        return vstack(list(self.chunks(mapping)), format="csr")


class Counts(NamedTuple):
    """RNA counts, their genes, and where they were found."""

    matrix: csr_array
    var: pd.DataFrame
    name: str


def find_rna(adata: AnnData, layer: str | None) -> _Source:
    """Pick the first matrix of counts, or else the first that is not scaled."""
    sources = _unscaled(adata, "RNA", layer)
    return next((source for source in sources if (source.sample % 1 == 0).all()), sources[0])


def read_counts(adata: AnnData, layer: str | None = None) -> Counts:
    """Read counts, or recover them from normalised values."""
    source = find_rna(adata, layer)
    blocks, name = _chunks(source.matrix, "RNA"), source.name
    if (source.sample % 1).any():
        base = (adata.uns.get("log1p", {}).get("base") or np.e) if source.sample.max() < MAX_LOG else None
        blocks, name = (_recover(block, base) for block in blocks), f"{name}, with normalisation undone"
    return Counts(vstack(list(blocks), format="csr"), source.var, name)


def _recover(block: csr_array, base: float | None) -> csr_array:
    """Undo the logarithm, and the size factor of each cell whose smallest value is one count."""
    values = block.data if base is None else np.expm1(block.data * np.float32(np.log(base)))
    sizes = np.diff(block.indptr)
    starts, sizes = block.indptr[:-1][sizes > 0], sizes[sizes > 0]
    counts = values / np.repeat(np.minimum.reduceat(values, starts), sizes)
    whole = np.add.reduceat(np.abs(counts - counts.round()), starts) < 0.05 * sizes
    block.data = np.where(np.repeat(whole, sizes), counts.round(), values)
    return block


def scale_rows(matrix: csr_array, factors: np.ndarray) -> csr_array:
    """Multiply each row by its factor, sharing the index arrays."""
    values = matrix.data * np.repeat(factors.astype(np.float32), np.diff(matrix.indptr))
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def log_normalize(counts: csr_array) -> csr_array:
    """Return log1p of counts per 10,000."""
    result = scale_rows(counts, 1e4 / np.maximum(counts.sum(axis=1), 1e-6))
    np.log1p(result.data, out=result.data)
    return result


def variance(matrix: csr_array) -> np.ndarray:
    """Return the variance of each column."""
    n_rows, n_columns = matrix.shape
    sums, squares = (np.bincount(matrix.indices, matrix.data**power, n_columns) for power in (1, 2))
    return np.maximum(squares / n_rows - (sums / n_rows) ** 2, 0)
