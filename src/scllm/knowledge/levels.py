"""Coarser labels, through the ontology."""

from collections.abc import Sequence

from scllm.knowledge import ontology, resolver
from scllm.knowledge.celltypes import label_of, nearest_type

BROAD_TYPES = (
    *("T cell", "natural killer cell", "innate lymphoid cell", "B cell", "plasma cell", "monocyte"),
    *("macrophage", "dendritic cell", "granulocyte", "mast cell", "erythroid cell", "megakaryocyte"),
    *("platelet", "hematopoietic stem and progenitor cell", "epithelial cell", "endocrine cell"),
    *("endothelial cell", "fibroblast", "mural cell", "smooth muscle cell", "muscle cell", "adipocyte"),
    *("neuron", "glial cell", "germ cell"),
)


def roll_up(term: str | None, types: Sequence[str]) -> tuple[str, str] | None:
    """Return the name and id of the nearest of `types` that a term belongs to."""
    if term is None:
        return None
    names = {resolver.resolve(name): name for name in types}
    kind = nearest_type(term)
    above = [*ontology.lineage(term), *(ontology.lineage(kind.id) if kind and kind.id else ())]
    found = [other for other in above if other in names]
    # A term can be nearer to a broad type than to a finer one that lies on another path to it.
    nearest = next((a for a in found if not any(b != a and ontology.is_a(b, a) for b in found)), None)
    if nearest is None:
        return None
    return label_of(nearest) if ontology.current(names[nearest]) else names[nearest], nearest
