"""From a container to the evidence about each of its clusters."""

from dataclasses import replace

import numpy as np
import pandas as pd

from scllm._utils.errors import listing
from scllm.get._container import Container, align
from scllm.knowledge.resolver import resolve
from scllm.markers.cluster import Cluster
from scllm.markers.groups import Groups
from scllm.markers.matrix import Matrix
from scllm.markers.proteins import with_proteins

_MIN_TISSUE_SHARE = 0.2


def tissue_column(container: Container, tissue: str | None) -> pd.Series | None:
    """Return the column of text that `tissue` names, if it names one."""
    column = container.column(tissue)
    return None if column is None or column.dtype.kind in "biuf" else column


def tissues(container: Container, groups: Groups, tissue: str | None) -> list[str | None]:
    """Return each cluster's tissue: the given one, or those that most of its cells come from."""
    if (column := tissue_column(container, tissue)) is None:
        return [tissue] * len(groups.names)
    main = (
        [name for name, share in shares.items() if share >= _MIN_TISSUE_SHARE]
        for shares in groups.shares(column)
    )
    return [", ".join(names) or None for names in main]


def parents(container: Container, groups: Groups, within: str | None) -> list[str | None]:
    """Return the value of `within` that most of each cluster's cells have."""
    if within is None:
        return [None] * len(groups.names)
    container.groups(within, argument="within", at_least=1)
    return [next(iter(shares), None) for shares in groups.shares(container.column(within))]


def with_parents(clusters: list[Cluster], names: list[str | None]) -> list[Cluster]:
    """Give clusters the ontology terms of their parents. The names themselves go no further."""
    pairs = zip(clusters, names, strict=True)
    return [
        replace(cluster, parent=resolve(name, cluster.tissue)) if name else cluster for cluster, name in pairs
    ]


def with_antibodies(
    clusters: list[Cluster],
    container: Container,
    matrix: Matrix,
    groups: Groups,
    siblings: list[str | None],
    protein: str | bool,
) -> list[Cluster]:
    """Add the antibodies of a modality, of a table in `.obsm`, or among the matrix's own features."""
    adata, modalities = container.adata, getattr(container.data, "mod", {})
    tables = {name: value for name, value in adata.obsm.items() if isinstance(value, pd.DataFrame)}
    if protein is True and matrix.antibodies.any():
        values, names = (
            matrix.values[:, np.flatnonzero(matrix.antibodies)],
            matrix.var.index[matrix.antibodies],
        )
    elif protein in modalities:
        other = modalities[protein]
        values, names = other.X, other.var_names
        codes = align(pd.Series(groups.codes, adata.obs_names), other.obs_names)
        groups = Groups(groups.names, codes.fillna(len(groups.names)).to_numpy(int))
    elif protein in tables:
        values, names = tables[protein].to_numpy(), tables[protein].columns
    else:
        raise ValueError(
            f"`protein={protein!r}` finds no antibodies. Name a modality or a table in `.obsm` "
            f"({listing([*modalities, *tables])}), or pass `True` if they are among the matrix's features."
        )
    return with_proteins(clusters, values, names.astype(str), groups, siblings)
