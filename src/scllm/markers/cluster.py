"""The evidence about one cluster, in the form that annotation takes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scllm.knowledge import genes
from scllm.knowledge.genes import Gene

MAX_MARKERS = 100
"""How many of a cluster's markers are kept, unless more are asked for."""


@dataclass(frozen=True)
class Expression:
    """How a cluster and the cells that it is compared with express every measured gene."""

    columns: Mapping[str, int]
    """The position of each gene, by its atlas key."""
    fraction: np.ndarray
    fraction_rest: np.ndarray
    peak: np.ndarray
    """The fraction in the cluster that has the highest."""

    def of(self, key: str) -> tuple[float, float] | None:
        """Return the fractions of cells expressing a gene, inside and outside, if it was measured."""
        column = self.columns.get(key)
        return None if column is None else (float(self.fraction[column]), float(self.fraction_rest[column]))


@dataclass(frozen=True)
class Cluster:
    """A cluster's ranked markers and whatever else is known of it."""

    name: str
    markers: Sequence[Gene]
    """Up-regulated genes, best first, with the uninformative ones still in place."""
    species: str
    tissue: str | None = None
    n_cells: int | None = None
    n_clear: int | None = None
    """How many of the markers stand out from noise, if that is known."""
    expression: Expression | None = None
    strongest: Sequence[Gene] = ()
    """Markers by the size of their difference. The t-test also ranks steady, faint differences high."""
    contrast: Callable[[Mapping[str, str]], dict[str, list[Gene]]] | None = field(default=None, repr=False)
    """Given the data's clusters with their families, returns the genes that set each apart within its own."""
    relative_depth: float | None = None
    """Genes detected per cell, as a share of the same in the typical cluster."""
    chosen: bool = False
    """Whether the user picked these markers, so that none is to be left out."""
    proteins: Sequence[str] = ()
    """Enriched antibodies, best first."""
    protein_genes: Sequence[Gene] = ()
    parent: str | None = None
    """The ontology term of the type that this is a subcluster of."""
    sentence: Sequence[str] = field(default=(), repr=False)
    """Symbols by falling expression."""
    recognised: tuple[int, int] = (1, 1)
    """How many of the data's gene names are human or mouse ones, and out of how many."""

    @cached_property
    def informative(self) -> list[Gene]:
        """The markers that can say something of identity, each gene once."""
        first: dict[str, Gene] = {}
        for gene in self.markers[: self.n_clear]:
            if not gene.kind:
                first.setdefault(gene.symbol, gene)
        return list(first.values())


def from_lists(
    markers: Mapping[str, Sequence[str]],
    *,
    species: str | None = None,
    tissue: str | None = None,
    chosen: bool = True,
) -> list[Cluster]:
    """Return clusters from ranked gene names, all of one species."""
    names = list(dict.fromkeys(name for ranked in markers.values() for name in ranked))
    species = genes.species_name(species) if species else genes.infer_species(names)
    resolved = dict(zip(names, genes.resolve(names, species), strict=True))
    known = genes.recognised(resolved.values())
    return [
        Cluster(
            name,
            [resolved[gene] for gene in dict.fromkeys(ranked)],
            species,
            tissue,
            chosen=chosen,
            recognised=known,
        )
        for name, ranked in markers.items()
    ]
