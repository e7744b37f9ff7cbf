"""What a reply answers, and how that measures up without a judge."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import islice

from scllm.annotation.parsing import UNKNOWN, parse
from scllm.bench._agreement import family_agreement, ontology_distance
from scllm.bench._arena import items, tags
from scllm.bench._arena.cell import SENTENCE_LENGTH, KnowledgeCell, distinct
from scllm.bench._arena.items import Item
from scllm.knowledge import genes, ontology, resolver
from scllm.knowledge.genes import Gene

MAX_ANSWER = 10_000
"""Characters. A good answer has a fifth as many."""
_OPENING = 500


@dataclass(frozen=True)
class Answer:
    """The part of a reply that is scored."""

    text: str
    tagged: bool = True
    measures: dict[str, float] = field(default_factory=dict)
    term: str | None = None
    check: str = ""
    """What the judge is told about the answer itself."""
    settled: tuple[int, str] | None = None
    """A score that needs no judge, with its reason."""
    words: str | None = None
    """The text for lexical metrics, where it must be written as the reference is."""


def read(item: Item, reply: str) -> Answer:
    """Read a reply. In every task, one without its tags is taken whole."""
    return _READERS[item.task](item, reply)


def _field(reply: str, tag: str) -> tags.Field:
    text, tagged = tags.field(reply, tag) or (reply, False)
    return tags.Field(text[:MAX_ANSWER], tagged)


def _annotation(item: Item, reply: str) -> Answer:
    cell = item.cells[0]
    text, tagged = _field(reply, "Predicted_Cell_Type")
    answer = of_label(text, cell.label, cell.ontology_id, tissue=cell.tissue)
    if not (answer.settled or (tagged and answer.term)) and (parsed := parse(text, cell.sentence)):
        named = of_label(parsed.label, cell.label, cell.ontology_id, tissue=cell.tissue)
        # Only a bare name can be settled by rule: prose may hedge.
        answer = replace(named, text=text, settled=None)
    return replace(answer, tagged=tagged)


def of_label(
    name: str, label: str, true: str | None, *, tissue: str | None = None, term: str | None = None
) -> Answer:
    """Measure a cell-type name, whose `term` may be known, against the true label and term."""
    found, key = resolver.match(name, tissue), resolver.name_key(name)
    same_name = bool(key) and key == resolver.name_key(label)
    term = true if same_name and true else term or (found.id if found else None)
    settled = None
    if same_name or (found and found.exact and found.id == true and key):
        settled = 5, "The answer is the true label or another name for its term."
    elif name.strip(" .").lower() in {"", UNKNOWN.lower()}:
        settled = 0, "The answer names no cell type."
    check = f"The answer's nearest Cell Ontology term: {items.describe_term(term)}" if term else ""
    return Answer(name, measures=term_measures(term, true), term=term, check=check, settled=settled)


def term_measures(term: str | None, true: str | None) -> dict[str, float]:
    """Compare two terms. An answer that names none is as far away as the root."""
    if true is None:
        return {}
    return {
        "hierarchical_f1": hierarchical_f1(term, true),
        "ontology_distance": ontology_distance(term, true),
        "family_agreement": 100 * family_agreement(term, true),
        "same_term": 100.0 * (term == true),
    }


def hierarchical_f1(term: str | None, true: str) -> float:
    """Return the overlap of two terms' ancestors, below the root, from 0 to 100."""
    own, wanted = _ancestry(term), _ancestry(true)
    return 200 * len(own & wanted) / (len(own) + len(wanted)) if own or wanted else 100.0 * (term == true)


@lru_cache(maxsize=8192)
def _ancestry(term: str | None) -> frozenset[str]:
    return frozenset(ontology.lineage(term or ontology.ROOT)) - {ontology.ROOT}


@cache
def _term_names() -> frozenset[str]:
    return frozenset(
        entry["label"].lower() for term, entry in ontology.terms().items() if term != ontology.ROOT
    )


def _first_type(text: str) -> str:
    """Return the first cell type that a text names, which is the one a caption is asked to commit to."""
    text = " ".join(text[:_OPENING].replace("*", "").split())
    mention = next(resolver.mentions(text), "")
    found = [(text.find(mention), mention)] if mention else []
    # The ontology's names often run on past their noun, as "endothelial cell of artery" does.
    words = list(re.finditer(r"[\w+-]+", text))
    for i, first in enumerate(words):
        spans = (text[first.start() : last.end()] for last in words[i : i + 12])
        found += [(first.start(), span) for span in spans if span.lower() in _term_names()]
    return min(found, key=lambda pair: (pair[0], -len(pair[1])), default=(0, ""))[1]


def _captioning(item: Item, reply: str) -> Answer:
    cell = item.cells[0]
    text, tagged = _field(reply, "Captioning")
    term = of_label(_first_type(text), cell.label, cell.ontology_id, tissue=cell.tissue).term
    return Answer(text, tagged, term_measures(term, cell.ontology_id), term)


def _gene_list(text: str, species: str) -> tuple[dict[str, Gene], dict[str, float], str]:
    """Return the genes that count, measures of the list's form, and those in words."""
    names = [name for word in genes.split_names(text) if (name := word.strip(".*`")) and not name.isdigit()]
    listed = distinct(names, species)
    kept = dict(islice(listed.items(), SENTENCE_LENGTH))
    known, total = genes.recognised(kept.values())
    measures = {
        "n_genes": len(listed),
        "valid_symbols": 100 * known / max(total, 1),
        "repeated_genes": 100 * (len(names) - len(listed)) / max(len(names), 1),
    }
    check = (
        f"The sentence has {len(names)} entries, of which {len(listed)} are distinct. "
        f"Of the {len(kept)} that count, {total - known} are not known gene symbols."
    )
    return kept, measures, check


def _recall(found: Collection[str], wanted: Collection[str]) -> float:
    return 100 * sum(key in found for key in wanted) / len(wanted) if wanted else math.nan


def _likeness(found: Collection[str], sentences: Sequence[Sequence[str]], species: str) -> dict[str, float]:
    """Return the share of real cells' genes that were found, and of those that are not in every cell."""
    real = [pair for sentence in sentences for pair in distinct(sentence, species).items()]
    return {
        "gene_recall": _recall(found, [key for key, _ in real]),
        "informative_recall": _recall(found, [key for key, gene in real if not gene.kind]),
    }


def _generation(item: Item, reply: str) -> Answer:
    cell = item.cells[0]
    text, tagged = _field(reply, "Cell_Sentence")
    kept, form, check = _gene_list(text, cell.species)
    measures = {
        "marker_recall": _recall(kept, _own_markers(cell)),
        **_likeness(kept, [example.sentence for example in item.cells], cell.species),
        **form,
    }
    return Answer(text, tagged, measures, check=check, words=" ".join(g.written for g in kept.values()))


def _own_markers(cell: KnowledgeCell) -> Collection[str]:
    return () if cell.markers_from else distinct(cell.markers, cell.species)


def _perturbation(item: Item, reply: str) -> Answer:
    species, response = item.cells[0].species, item.response
    fields = [tags.field(reply, tag) for tag in ("Up", "Down", "Cell_Sentence")]
    if response is None or not any(fields):
        return Answer(reply[:MAX_ANSWER], tagged=False)
    texts = [found.text[:MAX_ANSWER] if found else "" for found in fields]
    (up, *_), (down, *_), (kept, form, check) = (_gene_list(text, species) for text in texts)
    rose, fell = distinct(response.up, species).keys(), distinct(response.down, species).keys()
    # A gene that is left out, or put in both lists, is wrong.
    right = len(rose & up.keys() - down.keys()) + len(fell & down.keys() - up.keys())
    changed = len(rose) + len(fell)
    measures = {
        "direction_accuracy": 100 * right / changed if any(fields[:2]) else math.nan,
        **_likeness(kept, [response.sentence], species),
        **form,
    }
    lists = [[gene.written for gene in found.values()] for found in (up, down, kept)]
    return Answer(
        items.outcome(texts[:1], texts[1:2], texts[2:]),
        all(found and found.tagged for found in fields),
        measures,
        check=f"{right} of {changed} directions are right. {check}",
        words=" ".join([*sorted(lists[0]), *sorted(lists[1]), *lists[2]]),
    )


def _question(item: Item, reply: str) -> Answer:
    return Answer(*_field(reply, "Answer"))


_READERS = dict(
    zip(items.TASKS, (_annotation, _captioning, _generation, _perturbation, _question), strict=True)
)
