"""The labels that a run may give, and how well each would describe each of the atlas's types."""

from collections.abc import Sequence

import numpy as np

from scllm.knowledge import ontology, resolver
from scllm.knowledge.atlas import Atlas
from scllm.knowledge.celltypes import CellType, nearest_type

NEAR_MISS = 0.5


class Vocabulary:
    """The atlas's own labels, or the user's."""

    def __init__(self, atlas: Atlas, labels: Sequence[str] = (), tissue: str | None = None) -> None:
        self.restricted = bool(labels)
        self.entries = [_entry(label, atlas, tissue) for label in labels] or list(atlas.types)
        self._by_name = {resolver.name_key(entry.label): i for i, entry in enumerate(self.entries)}
        self._by_text = {entry.label.strip(): i for i, entry in enumerate(self.entries)}
        self._by_id = {entry.id: i for i, entry in reversed(list(enumerate(self.entries))) if entry.id}
        # Types × entries: whether the entry is the right label for the type, and the credit it earns.
        self.covers = self._covers(atlas) if labels else np.eye(len(atlas.types), dtype=np.float32)
        families = np.array([[kind.family] for kind in atlas.types]) == [
            entry.family for entry in self.entries
        ]
        self.credit = np.maximum(self.covers, NEAR_MISS * families, dtype=np.float32)

    def _covers(self, atlas: Atlas) -> np.ndarray:
        covers = np.zeros((len(atlas.types), len(self.entries)), np.float32)
        position = {kind.id: i for i, kind in enumerate(atlas.types)}
        for i, kind in enumerate(atlas.types):
            if (entry := self.find(kind.label, kind.id)) is not None:
                covers[i, entry] = 1
        # A label that is finer than any type, or that shares its term, stands for the nearest type.
        for unused in np.flatnonzero(~covers.any(0)):
            if (nearest := nearest_type(self.entries[unused].id)) and nearest.id in position:
                covers[position[nearest.id], unused] = 1
        return covers

    def find(self, label: str, term: str | None) -> int | None:
        """Return the entry with this name, else the one for this term or its nearest ancestor."""
        named = self._by_text.get(label, self._by_name.get(resolver.name_key(label)))
        if named is not None or not term:
            return named
        nearest = nearest_type(term)
        terms = [term, nearest.id if nearest and term in nearest.absorbs else None, *ontology.lineage(term)]
        return next((self._by_id[other] for other in terms if other in self._by_id), None)

    @property
    def unreachable(self) -> list[str]:
        """The labels that stand for none of the atlas's types."""
        return [self.entries[i].label for i in np.flatnonzero(~self.covers.any(0))]


def _entry(label: str, atlas: Atlas, tissue: str | None) -> CellType:
    term = resolver.resolve(label, tissue)
    nearest = nearest_type(term) or next((kind for kind in atlas.types if kind.label == label), None)
    if nearest is None:
        return CellType(label, term, label)
    return CellType(label, term, nearest.family, markers=nearest.markers, negative=nearest.negative)
