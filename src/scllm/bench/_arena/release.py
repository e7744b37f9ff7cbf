"""The released files, read and corrected."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scllm._utils.errors import listing
from scllm._utils.files import fetch_github
from scllm._utils.tables import check_file_size, find_column, find_table, heading, read_rows
from scllm.bench._arena.cell import MAX_MARKERS, CellResponse, KnowledgeCell, identify, symbols
from scllm.knowledge import ontology
from scllm.knowledge.genes import split_names

CELLS, PERTURBATIONS = "cell_sentences_fixed.jsonl", "test_perturbation.json"
QUESTIONS, MARKERS = "ScientificQA_final.json", "cell_marker.txt"
SUMMARIES, LONG_SUMMARIES = "NCBI_summary_of_genes.json", "NCBI_UniProt_summary_of_genes.json"
GO = {
    "gene_ontology_P.csv": "biological process",
    "gene_ontology_F.csv": "molecular function",
    "gene_ontology_C.csv": "cellular component",
}

_RELEASE = "SUAT-AIRI/SC-Arena", "f4480a220fa4872c4c747f52f8fc784401c592fc"
_FILES = {
    f"data/{CELLS}": "2f782a9e7dd5a0fa2b7d76421ad2d6f0fe305744f101e3b05b31dcd0637a13e4",
    f"data/{PERTURBATIONS}": "1c2c9a0c26bded4e5e64a7a188fbff606dd2cb6f1dfa986589884fc899371316",
    f"data/{QUESTIONS}": "522c89d5bab3c52ee587c9700737903a9bf7522f8ae875c7eb8de62c9055bfd9",
    f"evaluators/{MARKERS}": "93fcbec0528eec005562cf9d8a1f1f198f1295f6ba012c4480201aba9fd35028",
    # These are pinned by the commit alone.
    **dict.fromkeys(f"evaluators/{name}" for name in (SUMMARIES, LONG_SUMMARIES, *GO)),
}
# Both screens used K562 cells. The release's names for the line tell Norman's from Adamson's.
_SCREENS = {"A549": "activation", "K562(?)": "interference"}
_MAX_GO_TERMS = 30
_MAX_BORROWING_STEPS = 2
# Some passages run on into the next questions about the paper, and their answers.
_RUN_ON = re.compile(r"\n\s*(?:---|###|\**Question\**:)")
_CITES_STUDY = re.compile(
    r"\b(?:the|this) (?:study|paper|article|research|findings|results|authors)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class PaperQuestion:
    """A question about a paper, with what the judge is told."""

    id: str
    kind: str
    question: str
    answer: str
    title: str
    abstract: str
    passage: str
    flags: tuple[str, ...]


def fetch() -> Path:
    """Download SC-Arena's files from the pinned commit, once, and return their folder."""
    paths = [fetch_github(*_RELEASE, path, sha256, folder="sc-arena") for path, sha256 in _FILES.items()]
    return paths[0].parent


def read_cells(folder: Path, *, markers: bool) -> list[KnowledgeCell]:
    """Read the labelled cells, of which a type may have several."""
    path = _find(folder, CELLS)
    listed = _read_markers(folder) if markers else {}
    cells = []
    for number, line in enumerate(_read_bytes(path).splitlines(), 1):
        if line.strip():
            with _naming(path, f"line {number}"):
                cells.append(_cell(json.loads(line), listed))
    return _some(cells, path)


def _cell(record: Any, markers: Mapping[str, Counter[str]]) -> KnowledgeCell:
    label, term = _text(record, "cell_type"), _text(record, "cell_ontology_id")
    tissue, species = _text(record, "tissue", ""), _text(record, "species", "human")
    sentence = symbols(split_names(_text(record, "cell_sentence")), species)
    place = None if tissue.lower() in {"", "others"} else tissue
    cell = KnowledgeCell(label, sentence, term, tissue=place, species=species)
    for other, steps in ontology.lineage(cell.ontology_id).items():
        if other in markers and steps <= _MAX_BORROWING_STEPS and other != ontology.ROOT:
            best = [gene for gene, _ in markers[other].most_common(MAX_MARKERS)]
            return replace(cell, markers=best, markers_from=ontology.name(other) if steps else None)
    return cell


def _read_markers(folder: Path) -> dict[str, Counter[str]]:
    """Count how often each gene is listed for each term. Only informative human genes count."""
    markers: dict[str, Counter[str]] = defaultdict(Counter)
    for written, name in _read_pairs(_find(folder, MARKERS), "Specific_Cell_Ontology_ID", "Cell_Marker"):
        gene = identify(name, "human")
        if (term := ontology.current(written)) and gene.known and not gene.kind:
            markers[term][gene.symbol] += 1
    return markers


def read_controls(folder: Path, *, knowledge: bool) -> list[KnowledgeCell]:
    """Read the perturbations, as the responses of their control cells."""
    path = _find(folder, PERTURBATIONS)
    found = []
    for number, record in enumerate(_read_json(path, list), 1):
        with _naming(path, f"item {number}"):
            found.append(_perturbation(record))
    targets = {target for _, response in _some(found, path) for target in response.targets}
    facts = _gene_facts(folder, targets) if knowledge else {}
    controls = defaultdict(list)
    for control, response in found:
        told = "\n".join(facts[target] for target in response.targets if target in facts)
        controls[control].append(replace(response, knowledge=told))
    return [replace(control, responses=responses) for control, responses in controls.items()]


def _perturbation(record: Any) -> tuple[KnowledgeCell, CellResponse]:
    line, mechanism = _text(record, "cell_type"), _text(record, "mechanism", "").lower()
    if not mechanism:
        if line not in _SCREENS:
            raise ValueError("it is from neither released screen, so it needs a `mechanism`")
        line, mechanism = "K562", _SCREENS[line]
    targets = [name for name in split_names(_text(record, "condition").replace("+", " ")) if name != "ctrl"]
    control, sentence = (
        symbols(split_names(_text(record, key)), "human") for key in ("ctrl_sentence", "pert_sentence")
    )
    up, down = (symbols(_list(record, key, str), "human") for key in ("up_genes", "down_genes"))
    return KnowledgeCell(line, control), CellResponse(targets, mechanism, up, down, sentence)


def _gene_facts(folder: Path, targets: Collection[str]) -> dict[str, str]:
    """Return each gene's summary and GO terms, listed under its old symbol or its current one."""
    names = {target: (target, identify(target, "human").symbol) for target in targets}
    wanted = {name for pair in names.values() for name in pair}
    facts: dict[str, dict[str, str]] = defaultdict(dict)
    for path in [_find(folder, SUMMARIES), *_places(folder, LONG_SUMMARIES)]:
        for gene, summary in _read_json(path, dict).items():
            if gene in wanted and summary:
                if not isinstance(summary, str):
                    raise ValueError(f"{path}, gene {gene}: the summary must be text.")
                facts[gene]["summary"] = summary
    for file, aspect in GO.items():
        terms = defaultdict(list)
        for gene, term in _read_pairs(_find(folder, file), "gene", "direct_class_label"):
            if gene in wanted:
                terms[gene].append(term)
        for gene, listed in terms.items():
            facts[gene][f"GO {aspect}"] = "; ".join(list(dict.fromkeys(listed))[:_MAX_GO_TERMS])
    return {
        target: "\n".join(f"{target}, {title}: {text}" for title, text in (facts[new] | facts[old]).items())
        or f"{target}: no summary or GO term is available."
        for target, (old, new) in names.items()
    }


def read_questions(folder: Path) -> list[PaperQuestion]:
    """Read the questions about papers."""
    path = _find(folder, QUESTIONS)
    questions = []
    asked: Counter[str] = Counter()
    for number, paper in enumerate(_read_json(path, list), 1):
        with _naming(path, f"paper {number}"):
            # The release gives a Windows path that ends in the id.
            pmid = re.split(r"[\\/]", _text(paper, "PMID"))[-1].removesuffix(".md")
            title, abstract = _text(paper, "title", ""), _text(paper, "abstract", "")
            records = _list(paper, "response", dict)
        for position, record in enumerate(records, 1):
            asked[pmid] += 1
            with _naming(path, f"paper {number}, question {position}"):
                questions.append(_question(record, f"PMID:{pmid}/{asked[pmid]}", title, abstract))
    return _some(questions, path)


def _question(record: Any, name: str, title: str, abstract: str) -> PaperQuestion:
    question, kind = _text(record, "question"), _text(record, "type", "")
    passage, *rest = _RUN_ON.split(_text(record, "relevant_passage"), maxsplit=1)
    abstract = "" if abstract == "No Abstract" else abstract
    flags = {
        "passage trimmed": rest and rest[0].strip(),
        "cites an unseen study": _CITES_STUDY.search(question),
        "no abstract": not abstract,
    }
    kind = "" if kind == "Question Type" else kind
    raised = tuple(flag for flag, holds in flags.items() if holds)
    return PaperQuestion(
        name, kind, question, _text(record, "answer"), title, abstract, passage.strip(), raised
    )


def _places(folder: Path, name: str) -> list[Path]:
    """Look in a flat folder, and where a clone of the release has its files."""
    return [path for part in ("", "data", "evaluators") if (path := folder / part / name).is_file()][:1]


def _find(folder: Path, name: str) -> Path:
    if not (found := _places(folder, name)):
        raise FileNotFoundError(
            f"{folder / name} is missing. `data` must be a folder with SC-Arena's files; leave it out to "
            "download them."
        )
    return found[0]


@contextmanager
def _naming(path: Path, item: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        problem = f"it is not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
        raise ValueError(f"{path}, {item}: {str(problem).rstrip('.')}.") from None


def _read_bytes(path: Path) -> bytes:
    check_file_size(path, path.stat().st_size, "a data file")
    return path.read_bytes()


def _read_json(path: Path, kind: type) -> Any:
    content = _read_bytes(path)
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, kind):
        raise ValueError(f"{path} must hold a JSON {'array' if kind is list else 'object'}.")
    return value


def _read_pairs(path: Path, *columns: str) -> list[tuple[str, str]]:
    def positions(header: Sequence[str]) -> list[int | None]:
        return [find_column(header, [heading(column)]) for column in columns]

    table = find_table(read_rows(path), lambda header: None not in positions(header))
    if table is None:
        raise ValueError(f"{path} needs the columns {listing(columns)}.")
    pairs = table.iloc[:, positions(list(table))].to_numpy()
    return [(first, second) for first, second in pairs if second]


def _text(record: Any, key: str, default: str | None = None) -> str:
    if not isinstance(record, dict):
        raise ValueError("it must be a JSON object")
    value = record.get(key)
    if isinstance(value, str) and value.strip():
        return value.strip()
    if default is None or not isinstance(value, str | None):
        raise ValueError(f"`{key}` is missing, empty or not text")
    return default


def _list(record: dict[str, Any], key: str, kind: type) -> list[Any]:
    value = record.get(key)
    if not isinstance(value, list) or not all(isinstance(entry, kind) for entry in value):
        raise ValueError(f"`{key}` must be a list of {'gene names' if kind is str else 'objects'}")
    return value


def _some(items: list[Any], path: Path) -> list[Any]:
    if not items:
        raise ValueError(f"{path} holds no items.")
    return items
