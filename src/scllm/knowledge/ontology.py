"""The Cell Ontology, in the release that `cellxgene-ontology-guide` ships."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

VERSION = "v2026-03-26"
ROOT = "CL:0000000"


@cache
def terms() -> dict[str, dict[str, Any]]:
    """Return every term by id, obsolete ones too."""
    from cellxgene_ontology_guide.supported_versions import load_ontology_file

    return load_ontology_file(f"CL-ontology-{VERSION}.json.zst")


def current(term: str | None) -> str | None:
    """Return a term's id, its replacement if it is obsolete, or `None` if the ontology has neither."""
    term = (term or "").strip().upper().replace("_", ":")
    entry = terms().get(term)
    if entry and entry["deprecated"]:
        return current(entry.get("replaced_by"))
    return term if entry else None


def name(term: str) -> str:
    """Return a term's name."""
    return terms()[term]["label"]


def synonyms(term: str) -> list[str]:
    """Return a term's exact synonyms."""
    return list(terms()[term].get("synonyms", []))


def definition(term: str) -> str:
    """Return a term's definition, which may be empty."""
    return terms()[term].get("description", "")


@lru_cache(maxsize=8192)
def lineage(term: str) -> dict[str, int]:
    """Return a term and its ancestors, nearest first, each with its number of steps from the term."""
    ancestors = {other: steps for other, steps in terms()[term]["ancestors"].items() if other in terms()}
    return {term: 0, **dict(sorted(ancestors.items(), key=lambda item: (item[1], item[0])))}


def is_a(term: str | None, ancestor: str | None) -> bool:
    """Tell whether a term is another or descends from it."""
    return bool(term and ancestor and ancestor in lineage(term))


def distance(first: str, second: str) -> int:
    """Return the number of steps between two terms, through their nearest common ancestor."""
    up, down = lineage(first), lineage(second)
    # A few terms hang from no root.
    apart = max(up.values()) + max(down.values()) + 2
    return min((steps + down[term] for term, steps in up.items() if term in down), default=apart)


def most_specific(candidates: Iterable[str]) -> str | None:
    """Return the term that has the most ancestors."""
    return max(sorted(candidates), key=lambda term: len(lineage(term)), default=None)


def url(term: str) -> str:
    """Return a term's permanent address."""
    return f"https://purl.obolibrary.org/obo/{term.replace(':', '_')}"
