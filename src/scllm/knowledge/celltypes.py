"""The model-labelled table of the cell types that analysts use as labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from scllm.knowledge import ontology
from scllm.knowledge.tables import DATA, read_table

UMBRELLA = "mixed"
"""The family of terms that span several, such as leukocyte."""
LINEAGES = {
    family: lineage
    for lineage, families in {
        "T/NK": ["T/NK", "innate lymphoid"],
        "B": ["B/plasma"],
        "myeloid": ["monocyte/macrophage", "dendritic", "granulocyte", "mast"],
        "erythroid": ["erythroid"],
        "megakaryocyte": ["megakaryocyte"],
        "epithelial": ["epithelial", "hepatocyte", "endocrine", "trophoblast"],
        "endothelial": ["endothelial"],
        "mesenchymal": ["fibroblast", "pericyte", "smooth muscle", "adipocyte", "skeletal"],
        "striated muscle": ["skeletal muscle", "cardiomyocyte"],
        "neuron": ["neuron"],
        "glia": ["astrocyte", "oligodendrocyte", "other glia", "melanocyte"],
    }.items()
    for family in families
}
"""The lineage of each family. Progenitors and umbrella terms have none, as they show several."""


@dataclass(frozen=True)
class CellType:
    """A label that the annotator can give. `data/NOTICE.md` describes the fields."""

    label: str
    id: str | None
    family: str
    usage: int = 3
    tissues: Mapping[str, float] = field(default_factory=lambda: {"*": 3})
    markers: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    absorbs: tuple[str, ...] = ()

    def occurrence(self, tissues: Iterable[str]) -> float:
        """Rate from 0 to 3 how often the type is reported in any of the tissues."""
        return max(self.tissues.get(tissue, self.tissues["*"]) for tissue in tissues)


@cache
def cell_types() -> dict[str, CellType]:
    """Return the bundled types by ontology id."""
    return {
        row.id: CellType(
            row.label,
            row.id,
            row.family,
            int(row.usage),
            {name: float(level) for name, level in (entry.split(":") for entry in row.tissues.split())},
            tuple(row.markers.split()),
            tuple(row.negative.split()),
            tuple(filter(None, row.aliases.split("|"))),
            tuple(row.absorbs.split()),
        )
        for path in sorted((DATA / "types").glob("*.tsv"))
        for row in read_table(f"types/{path.name}").itertuples()
    }


@cache
def _by_any_id() -> dict[str, CellType]:
    return {term: kind for kind in cell_types().values() for term in kind.absorbs} | cell_types()


def nearest_type(term: str | None) -> CellType | None:
    """Return the bundled type that stands for a term, or else for its nearest ancestor."""
    known = _by_any_id()
    return next((known[other] for other in ontology.lineage(term) if other in known), None) if term else None


def label_of(term: str) -> str:
    """Return a term's name as an analyst would write it."""
    return cell_types()[term].label if term in cell_types() else ontology.name(term)


def common_type(terms: Iterable[str]) -> str | None:
    """Return the most specific term that covers all these and that analysts use as a label."""
    shared = set.intersection(*(set(ontology.lineage(term)) for term in terms))
    return ontology.most_specific(shared & cell_types().keys())
