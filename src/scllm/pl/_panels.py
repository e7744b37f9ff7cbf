"""The genes that a dot plot shows for each label, and their expression."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scllm.annotation.verdict import MANUAL, OK
from scllm.knowledge.celltypes import CellType, nearest_type
from scllm.markers.features import Features
from scllm.markers.matrix import SCALED, Matrix, choose_matrix, describe
from scllm.markers.welch import Summary
from scllm.pl._labels import Labelled

# Of two genes that separate a label equally well, readers know the canonical one.
_CANONICAL_BONUS = 2
_N_CANONICAL = 10
# Lets the weights order the genes that set nothing apart.
_LEAST_GAIN = 0.03


@dataclass(frozen=True)
class Panel:
    """The clusters of one label, and the genes to show for it."""

    title: str
    clusters: list[str]
    columns: list[int]
    supports: bool
    """Whether the genes are known to mark the label, and are not just the clusters' top markers."""


class Expression:
    """Every gene's mean and fraction in every cluster."""

    def __init__(self, labelled: Labelled, layer: str | None, use_raw: bool | None) -> None:
        self.labelled, params = labelled, labelled.result.params
        matrix = _matrix(labelled, layer, use_raw)
        self.summary = Summary(matrix, labelled.groups)
        features = Features(
            matrix,
            labelled.container.adata.var,
            gene_symbols=params["gene_symbols"],
            species=params["species"],
        )
        abundance = self.summary.sums[:, :, 0].sum(0)
        self.symbols = [gene.symbol for gene in features.genes]
        self._by_key = features.columns(abundance)
        self._by_symbol = {self.symbols[i]: i for i in features.all[np.argsort(abundance[features.all])]}

    def averages(self, columns: list[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the means and the fractions expressing, as clusters × genes."""
        summary = self.summary
        averages = summary.sums[:-1, columns] / summary.sizes[:-1, None, None]
        return pd.DataFrame(averages[..., 0], summary.names), pd.DataFrame(averages[..., 2], summary.names)

    def panels(self, table: pd.DataFrame, n_genes: int | None) -> list[Panel]:
        """Group clusters by label, related labels side by side. A cluster without a type stands alone."""
        members: dict[str, list[str]] = {}
        for name, label, status in table[["shown", "status"]].itertuples():
            members.setdefault(label if status in {OK, MANUAL} else f"{label} · {name}", []).append(name)
        n_genes = n_genes or (5 if len(members) <= 10 else 3 if len(members) <= 30 else 2)
        families: dict[str, list[Panel]] = {}
        for title, names in members.items():
            kind = _kind(table.loc[names])
            panel = self._panel(title, table.loc[names], n_genes)
            families.setdefault(kind.family if kind else title, []).append(panel)
        return [panel for related in families.values() for panel in related]

    def _panel(self, title: str, rows: pd.DataFrame, n_genes: int) -> Panel:
        evidence = self.labelled.result.evidence
        evidence = evidence[evidence["cluster"].isin(rows.index) & evidence["gene"].isin(self._by_symbol)]
        canonical = self._canonical(rows)
        # The stored evidence is about the automatic label, so a manual one needs the atlas's markers.
        automatic = evidence["cluster"].isin(rows.index[rows["status"] == OK])
        support = evidence[automatic & evidence["supports"]].groupby("gene")["weight"].max()
        weights = {self._by_symbol[gene]: weight for gene, weight in support.items()}
        weights = {i: weight * (_CANONICAL_BONUS if i in canonical else 1) for i, weight in weights.items()}
        known = weights or {i: 1 / (1 + rank / _N_CANONICAL) for rank, i in enumerate(canonical)}
        weights = known or {self._by_symbol[gene]: 1 for gene in evidence["gene"]}
        gain = self._gain(rows.index, list(weights))
        best = np.argsort(-gain * list(weights.values()), kind="stable")[:n_genes]
        return Panel(title, list(rows.index), np.array(list(weights), int)[best].tolist(), bool(known))

    def _canonical(self, rows: pd.DataFrame) -> list[int]:
        kind = _kind(rows)
        keys = [gene.upper() for gene in kind.markers] if kind else []
        return [self._by_key[key] for key in keys if key in self._by_key][:_N_CANONICAL]

    def _gain(self, clusters: pd.Index, columns: list[int]) -> np.ndarray:
        """Return how much more some clusters express each gene than the others do."""
        means, fractions = self.averages(columns)
        values = fractions if self.summary.has_fractions else means
        others = values.drop(index=clusters)
        # The upper quantile counts against genes that related types share.
        usual = ((others.mean() + others.quantile(0.9)) / 2).fillna(0)
        return (values.loc[clusters].mean() - usual).clip(lower=0).to_numpy() + _LEAST_GAIN


def _kind(rows: pd.DataFrame) -> CellType | None:
    return nearest_type(next(iter(rows["ontology_id"].dropna()), None))


def _matrix(labelled: Labelled, layer: str | None, use_raw: bool | None) -> Matrix:
    """Return the matrix that the user names, or else the one that the run used."""
    adata, params = labelled.container.adata, labelled.result.params
    if layer is not None or use_raw is not None:
        return choose_matrix(adata, layer, use_raw)
    name = params["matrix"]
    layer = name.removeprefix("layers/") if name.startswith("layers/") else None
    if (layer and layer not in adata.layers) or (name == "raw" and adata.raw is None):
        raise ValueError(f"The labels came from `{name}`, which is gone. Pass `layer` or `use_raw=False`.")
    if name != "X" or adata.X is None:
        return choose_matrix(adata, layer, name == "raw" or None)
    matrix = describe(adata.X, adata.var, name)
    # `.X` is often scaled in place after the run, with the earlier values kept elsewhere.
    return choose_matrix(adata) if matrix.kind == SCALED != params["matrix_values"] else matrix
