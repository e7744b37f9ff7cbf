"""Marker genes of clusters."""

import numpy as np
import pandas as pd

from scllm._utils.errors import listing, warn
from scllm.annotation.options import check_count
from scllm.get._container import Container, Data
from scllm.markers.features import Features
from scllm.markers.matrix import choose_matrix
from scllm.markers.ranking import MIN_CELLS, marker_table
from scllm.markers.welch import Summary


def rank_markers(
    data: Data,
    groupby: str,
    *,
    n_genes: int | None = 10,
    filter_genes: bool = True,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    mod: str | None = None,
) -> pd.DataFrame:
    """Rank genes by Welch's t-test of each cluster against all other cells.

    The matrix may be dense, CSR or CSC, and in memory, backed or a dask array. Counts are scaled to
    10,000 per cell and log-transformed during the pass. `data` is not changed.

    Parameters
    ----------
    data
        An AnnData or MuData.
    groupby
        The column of `.obs` with the clusters. Clusters of one cell are left out.
    n_genes
        How many genes to return for each cluster; `None` for all.
    filter_genes
        Leave out ribosomal, mitochondrial and unnamed genes, pseudogenes and features that are not
        genes. Without this, the ranking is that of `sc.tl.rank_genes_groups(method="t-test")`.
    layer
        A layer to test.
    use_raw
        Whether to test `.raw`. By default, the unscaled matrix with the most genes is chosen.
    gene_symbols
        A column of `.var` with the names to filter by.
    mod
        The modality of a MuData; by default its RNA.

    Returns
    -------
    One row for each cluster and gene, with the columns `group`, `names`, `scores`,
    `logfoldchanges`, `pvals`, `pvals_adj`, `pct_nz_group` and `pct_nz_reference`.
    `.attrs["matrix"]` names the matrix that was tested.
    """
    container = Container.of(data, mod)
    if n_genes is not None:
        check_count("n_genes", n_genes, 10**9)
    groups = container.groups(groupby)
    matrix = choose_matrix(container.adata, layer, use_raw)
    eligible = np.arange(len(matrix.var))
    if filter_genes:
        eligible = Features(matrix, container.adata.var, gene_symbols=gene_symbols).informative
    table = marker_table(Summary(matrix, groups), eligible, n_genes or len(eligible))
    if single := [name for name, size in zip(groups.names, groups.sizes, strict=False) if size < MIN_CELLS]:
        warn(f"Clusters of one cell have no markers: {listing(single)}.")
    table.attrs["matrix"] = matrix.name
    return table
