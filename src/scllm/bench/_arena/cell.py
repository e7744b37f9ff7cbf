"""The knowledge cell: what a cell expresses, what it is called, and how it responds."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from scllm._utils.errors import listing
from scllm.knowledge import genes, ontology
from scllm.knowledge.genes import Gene

SENTENCE_LENGTH = 200
MAX_MARKERS = 50
MECHANISMS = {
    "activation": "CRISPR activation (CRISPRa), which raises the expression of",
    "interference": "CRISPR interference (CRISPRi), which lowers the expression of",
    "knockout": "a CRISPR knockout, which disables",
}

_ID_SUFFIX = re.compile(r"_ENS(MUS)?G\d+(\.\d+)?$")


@dataclass(frozen=True)
class CellResponse:
    """How a cell responds to a genetic perturbation."""

    targets: Sequence[str]
    """The genes that were perturbed."""
    mechanism: str
    """`"activation"`, `"interference"` or `"knockout"`."""
    up: Sequence[str]
    """The genes that rose."""
    down: Sequence[str]
    """The genes that fell."""
    sentence: Sequence[str]
    """The perturbed cell's genes, by falling expression."""
    knowledge: str = ""
    """What the judge is told about the targets."""

    def __post_init__(self) -> None:
        _check_lists(self, "targets", "up", "down", "sentence")
        if self.mechanism not in MECHANISMS:
            raise ValueError(f"`mechanism` must be one of {listing(MECHANISMS)}, not {self.mechanism!r}.")
        if not (self.targets and self.sentence and (self.up or self.down)):
            raise ValueError("A response needs targets, a sentence, and genes that rose or fell.")
        if both := set(self.up) & set(self.down):
            raise ValueError(f"These genes are listed as both up and down: {listing(sorted(both))}.")


@dataclass(frozen=True)
class KnowledgeCell:
    """One cell, as SC-Arena's tasks see it.

    A cell without `responses` gives items for annotation, captioning and generation. A cell with
    them is a control, and gives one perturbation item for each.
    """

    label: str
    """The name of the cell's type."""
    sentence: Sequence[str]
    """The cell sentence: gene symbols by falling expression."""
    ontology_id: str | None = None
    """The Cell Ontology term."""
    description: str = ""
    """The type in prose; by default the ontology's definition."""
    tissue: str | None = None
    """Where the cell came from, if that is known."""
    species: str = "human"
    """The organism."""
    markers: Sequence[str] = ()
    """Marker genes of the type, best first."""
    markers_from: str | None = None
    """The broader type whose markers stand in, where the type has none of its own."""
    responses: Sequence[CellResponse] = ()
    """The outcomes of perturbing the cell."""

    def __post_init__(self) -> None:
        _check_lists(self, "sentence", "markers")
        if not (self.label.strip() and self.sentence):
            raise ValueError("A knowledge cell needs a label and a sentence.")
        term = ontology.current(self.ontology_id)
        if self.ontology_id and not term:
            raise ValueError(f"{self.ontology_id!r} is not a term of the Cell Ontology {ontology.VERSION}.")
        object.__setattr__(self, "ontology_id", term)
        object.__setattr__(self, "species", genes.species_name(self.species))
        object.__setattr__(
            self, "description", self.description or (ontology.definition(term) if term else "")
        )


def _check_lists(owner: object, *names: str) -> None:
    for name in names:
        if isinstance(getattr(owner, name), str):
            raise TypeError(f"`{name}` takes a list of genes, not one string.")
        object.__setattr__(owner, name, tuple(getattr(owner, name)))


@lru_cache(maxsize=1 << 17)
def identify(name: str, species: str) -> Gene:
    """Identify a gene. CELLxGENE appends the Ensembl id to a symbol that is not unique."""
    return genes.resolve([_ID_SUFFIX.sub("", name)], species)[0]


def symbols(names: Iterable[str], species: str) -> tuple[str, ...]:
    """Return each gene once, by symbol. An Ensembl id that has no symbol says nothing and is left out."""
    written = (identify(name, species).written for name in names)
    return tuple(dict.fromkeys(name for name in written if not re.match(r"ENS(MUS)?G\d", name)))


def distinct(names: Iterable[str], species: str) -> dict[str, Gene]:
    """Return genes in order, by a key that their aliases and spellings share."""
    found: dict[str, Gene] = {}
    for name in names:
        gene = identify(name, species)
        found.setdefault(gene.symbol.upper(), gene)
    return found
