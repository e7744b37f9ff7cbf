"""Which of an AnnData's matrices to test, what its values are, and which features are genes."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from scllm._utils.errors import listing
from scllm.markers.sums import in_memory

if TYPE_CHECKING:
    from anndata import AnnData

COUNTS, LINEAR, LOG, SCALED = "counts", "not log-transformed", "log-normalised", "scaled"
RESIDUAL_VARIANCE = "residual_variance"

# log2 of counts per million stays below this.
_MAX_LOG = 20
_SAMPLE = 200_000
# Other layers hold such things as unspliced reads, velocities and imputed values.
_EXPRESSION_LAYER = re.compile(r"count|raw|norm|log|umi|tpm|cpm|^(data|matrix|spliced)$", re.IGNORECASE)
_TYPE_COLUMNS = ("feature_types", "feature_type", "modality")
_ANTIBODY_TYPE = r"antibody|^adt$|^prot(?:ein)?$"
_OTHER_TYPE = r"peak|^atac$|crispr|multiplexing|antigen|^hto$|^custom$"
_ANTIBODY_NAME = r"totalseq|^(?:adt|prot|cite|ab)[_:-]|[_.-](?:adt|prot|protein|ab)$|\|pab[a-z]$"
_OTHER_NAME = r"^(?:ercc-\d{5}|hto[_-]?\d|hashtag|chr\w+[:_-]\d+[_-]\d+$)"


@dataclass(frozen=True)
class Matrix:
    """Cells × features, with what is known about the values."""

    values: Any
    var: pd.DataFrame
    name: str
    kind: str
    genes: np.ndarray
    """Which features are genes."""
    antibodies: np.ndarray

    @property
    def counted(self) -> np.ndarray | None:
        """The features that make up a cell's total, if the values have yet to be normalised."""
        return self.genes if self.kind in {COUNTS, LINEAR} else None

    @property
    def residual_variance(self) -> np.ndarray | None:
        """For translated RNA, the variance of each gene that the predicted values lack."""
        translated = RESIDUAL_VARIANCE in self.var and self.kind == LOG
        return self.var[RESIDUAL_VARIANCE].to_numpy(float) if translated else None


def choose_matrix(adata: "AnnData", layer: str | None = None, use_raw: bool | None = None) -> Matrix:
    """Return the named matrix, or else the one that gives the soundest markers.

    That is an unscaled one with the most genes, log-normalised if there is a choice. Layers are
    used only when neither `.X` nor `.raw` is unscaled.
    """
    layers = [name for name in adata.layers if name is not None]
    if layer is not None:
        if use_raw:
            raise ValueError("Pass `layer` or `use_raw=True`, not both.")
        if layer not in layers:
            raise ValueError(f"There is no layer {layer!r}. The layers are: {listing(layers)}.")
        return describe(adata.layers[layer], adata.var, f"layers/{layer}")
    if use_raw and adata.raw is None:
        raise ValueError("`use_raw=True`, but the data has no `.raw`.")
    options = []
    if not use_raw and (values := adata.X) is not None:
        options.append(describe(values, adata.var, "X"))
    if use_raw is not False and adata.raw is not None:
        options.append(describe(adata.raw.X, adata.raw.var, "raw"))
    if not use_raw and all(option.kind == SCALED for option in options):
        usable = [name for name in layers if _EXPRESSION_LAYER.search(name)] or ([] if options else layers)
        options += [describe(adata.layers[name], adata.var, f"layers/{name}") for name in usable]
    if not options:
        raise ValueError("The data has no expression matrix: `.X`, `.raw` and `.layers` are all empty.")
    return max(options, key=lambda m: (m.kind != SCALED, m.genes.sum(), m.kind == LOG, m.kind == COUNTS))


def describe(values: Any, var: pd.DataFrame, name: str) -> Matrix:
    """Work out what a matrix holds."""
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy()
    elif sparse.issparse(values) and values.format not in {"csr", "csc"}:
        values = values.tocsr()
    antibodies, others = (
        _matches(var, _ANTIBODY_TYPE, _ANTIBODY_NAME),
        _matches(var, _OTHER_TYPE, _OTHER_NAME),
    )
    genes = ~(antibodies | others)
    sample = _sample(values, genes)
    sample = sample[np.isfinite(sample)]
    if (sample < 0).any():
        kind = SCALED
    elif RESIDUAL_VARIANCE in var:
        kind = LOG
    elif (sample == np.round(sample.astype(float))).all():
        kind = COUNTS
    else:
        kind = LINEAR if sample.max() > _MAX_LOG else LOG
    return Matrix(values, var, name, kind, genes, antibodies)


def _matches(var: pd.DataFrame, type_pattern: str, name_pattern: str) -> np.ndarray:
    found = np.asarray(var.index.astype(str).str.lower().str.contains(name_pattern, na=False), bool)
    for column in var.columns.intersection(_TYPE_COLUMNS):
        types = var[column].astype("string").str.lower()
        found = found | types.str.contains(type_pattern, na=False).to_numpy(bool)
    return found


def _sample(values: Any, genes: np.ndarray) -> np.ndarray:
    """Return some of the genes' values, from all over the matrix."""
    if sparse.issparse(values):
        at = np.arange(0, values.nnz, max(1, values.nnz // _SAMPLE))
        columns = (
            values.indices[at] if values.format == "csr" else np.searchsorted(values.indptr, at, "right") - 1
        )
        return np.asarray(values.data[at][genes[columns]])
    by_column = getattr(values, "format", None) == "csc"
    length, width = values.shape[by_column], 256 if by_column else 16
    # Reading any part of a dask chunk computes all of it, so fewer places are read on disk.
    starts = np.unique(np.linspace(0, max(length - width, 0), 16 if in_memory(values) else 3, dtype=int))
    parts = []
    for part in (slice(int(start), int(start) + width) for start in starts):
        block = values[:, part] if by_column else values[part]
        block = block.compute() if hasattr(block, "compute") else block
        kept = genes[part] if by_column else genes
        parts.append(_sample(block, kept) if sparse.issparse(block) else np.asarray(block)[:, kept].ravel())
    return np.concatenate(parts)
