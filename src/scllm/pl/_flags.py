"""The flags of the cluster table, in words."""

from typing import NamedTuple

from scllm.annotation import checks, consensus


class Flag(NamedTuple):
    """A flag's short name, and what it means for the reader."""

    name: str
    meaning: str


_FLAGS = {
    checks.MIXED: Flag(
        "mixed lineages",
        "Markers of a second lineage are high too. The cluster may hold doublets, ambient RNA or two types.",
    ),
    checks.LOW_QUALITY: Flag(
        "low quality",
        "The cells have few detected genes, or mitochondrial genes lead their markers. They may be damaged.",
    ),
    checks.CYCLING: Flag(
        "cycling", "Many of the markers are cell-cycle genes, which can hide the cell type."
    ),
    checks.FEW_CELLS: Flag("few cells", "The cluster is so small that its markers are uncertain."),
    checks.UNEXPRESSED: Flag(
        "cites unexpressed genes", "The model's reason cites genes that the cluster hardly expresses."
    ),
    checks.UNRECOGNISED: Flag(
        "unrecognised genes",
        "Many gene names are not human or mouse ones, so the bundled knowledge applies only in part.",
    ),
    consensus.SPLIT: Flag("split vote", "The models, or their repeated answers, did not all name one type."),
}


def flags_of(cell: object) -> list[Flag]:
    """Read a cell of the `flags` column. A flag of another release keeps its own name."""
    names = [name.strip() for name in cell.split(",")] if isinstance(cell, str) else []
    return [_FLAGS.get(name, Flag(name.replace("_", " "), "")) for name in names if name]
