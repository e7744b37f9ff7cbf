"""The marker atlas: how strongly each gene points to each cell type."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from scllm.knowledge import ontology
from scllm.knowledge.celltypes import CellType, cell_types, nearest_type
from scllm.knowledge.genes import Gene
from scllm.knowledge.tables import DATA

VERSION = "1"

# A type's profile draws up to this share from the published weights, half of it at this many sources.
_PUBLISHED_SHARE, _HALF_SOURCES = 0.7, 3
# Types borrow from their ancestors and their family, since lists for subtypes leave out shared genes.
_FROM_ANCESTORS, _FROM_FAMILY = 0.3, 0.2
_HALF_RANK = 25
_BACKGROUND_TYPES, _BACKGROUND_FLOOR = 900, 5e-6


@dataclass(frozen=True, eq=False)
class Atlas:
    """Cell types, each with a profile that spreads a weight of one over its marker genes."""

    types: Sequence[CellType]
    rows: Mapping[str, int]
    """The row of each gene, by atlas key."""
    profiles: sparse.csr_array
    """Genes × types."""
    sources: np.ndarray
    """The number of studies and databases behind each type."""
    bundled: bool = True

    @cached_property
    def families(self) -> np.ndarray:
        """Each type's family, as a number."""
        return np.unique([kind.family for kind in self.types], return_inverse=True)[1]

    def family_totals(self, values: np.ndarray) -> np.ndarray:
        """Return for each type the sum of the values of its whole family."""
        return np.bincount(self.families, values)[self.families]

    @cached_property
    def _borrowing(self) -> np.ndarray:
        own = np.eye(len(self.types), dtype=np.float32)
        if not self.bundled:
            return own
        position = {kind.id: i for i, kind in enumerate(self.types)}
        ancestors = np.zeros_like(own)
        for i, kind in enumerate(self.types):
            terms = list(ontology.lineage(kind.id))[1:] if kind.id else []
            ancestors[i, [position[term] for term in terms if term in position]] = 1
        same_family = self.families[:, None] == self.families
        inherited = _unit(own + _FROM_ANCESTORS * _unit(ancestors * same_family))
        return (_unit(own + _FROM_FAMILY * _unit(same_family)) @ inherited).T.astype(np.float32)

    def evidence(self, genes: Sequence[Gene]) -> np.ndarray:
        """Return genes × types: the log of how much likelier a gene is to mark that type than any."""
        # A mouse gene counts under its own name as well as its ortholog's.
        pairs = {
            (i, self.rows[name])
            for i, gene in enumerate(genes)
            for name in (gene.key, gene.symbol.upper())
            if name in self.rows
        }
        where = np.array(sorted(pairs), int).reshape(-1, 2).T
        picks = sparse.csr_array(
            (np.ones(len(pairs), np.float32), tuple(where)), (len(genes), len(self.rows))
        )
        shares = (picks @ self.profiles).toarray() @ self._borrowing
        background = shares.sum(1, keepdims=True) / max(2 * len(self.types), _BACKGROUND_TYPES)
        return np.log1p(shares / (background + _BACKGROUND_FLOOR))


def _unit(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-9)


def profiles_of(weights: Iterable[Mapping[str, float]], rows: dict[str, int]) -> sparse.csr_array:
    """Return genes × types from each type's gene weights, adding new genes to `rows`."""
    values: list[float] = []
    indices: list[int] = []
    indptr = [0]
    for genes in weights:
        total = sum(genes.values())
        values += [weight / total for weight in genes.values()]
        indices += [rows.setdefault(gene, len(rows)) for gene in genes]
        indptr.append(len(indices))
    return sparse.csc_array((values, indices, indptr), (len(rows), len(indptr) - 1), dtype=np.float32).tocsr()


@cache
def bundled_atlas() -> Atlas:
    """Blend the published gene weights with the model-labelled markers."""
    types = list(cell_types().values())
    position = {kind.id: i for i, kind in enumerate(types)}
    with np.load(DATA / "weights.npz") as file:
        rows = {gene.upper(): row for row, gene in enumerate(file["genes"].tolist())}
        terms, term_sources = file["terms"].tolist(), file["sources"]
        arrays = file["data"].astype(np.float32), file["indices"].astype(np.int32), file["indptr"]
    ranked = ({g.upper(): 1 / (1 + rank / _HALF_RANK) for rank, g in enumerate(t.markers)} for t in types)
    listed = profiles_of(ranked, rows)

    # A term that analysts do not use gives its weights to the nearest one that they do.
    folding = sparse.lil_array((len(terms), len(types)), dtype=np.float32)
    sources = np.zeros(len(types))
    for i, term in enumerate(terms):
        if kind := nearest_type(term):
            folding[i, position[kind.id]] = 1
            sources[position[kind.id]] += term_sources[i] * (term == kind.id or term in kind.absorbs)
    published = sparse.csc_array(arrays, (len(rows), len(terms))) @ folding.tocsc()
    share = _PUBLISHED_SHARE * sources / (sources + _HALF_SOURCES)
    scale = sparse.diags_array(share / np.maximum(published.sum(0), 1e-9))
    profiles = published @ scale + listed @ sparse.diags_array(1 - share)
    return Atlas(types, rows, profiles.tocsr().astype(np.float32), sources)
