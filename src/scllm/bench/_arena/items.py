"""The items of each task: a prompt, the truth, and what the judge is told."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from scllm.bench._arena import prompts
from scllm.bench._arena.cell import CellResponse, KnowledgeCell
from scllm.bench._arena.release import PaperQuestion
from scllm.knowledge import ontology

TASKS = ("annotation", "captioning", "generation", "perturbation", "questions")
ANNOTATION, CAPTIONING, GENERATION, PERTURBATION, QUESTIONS = TASKS
ABBREVIATIONS = dict(zip(("cta", "cc", "cg", "pp", "sqa"), TASKS, strict=True))

MAX_EXAMPLES = 3
_DEFINED_ANCESTORS = 4


@dataclass(frozen=True)
class Item:
    """One question."""

    task: str
    id: str
    """Unique within the task. Items about one cell share it across tasks."""
    prompt: str
    truth: str
    knowledge: str
    reference: str
    """The text that lexical metrics compare an answer with."""
    cells: Sequence[KnowledgeCell] = ()
    """The cell in question; for generation, the examples of the type."""
    response: CellResponse | None = None
    question: str = ""
    flags: Sequence[str] = ()


@lru_cache(maxsize=8192)
def _paths(term: str) -> list[tuple[str, ...]]:
    """Return the longest, and so most telling, paths from the root to a term."""
    parents = [other for other, steps in ontology.lineage(term).items() if steps == 1]
    found = [(*path, term) for parent in parents for path in _paths(parent)]
    return sorted(found, key=len, reverse=True) or [(term,)]


@lru_cache(maxsize=8192)
def describe_term(term: str, *, n_defined: int = 0) -> str:
    """Write out a term's names and paths, with its definition and those of its nearest ancestors."""
    lines = [f"{ontology.name(term)} ({term})"]
    if synonyms := ontology.synonyms(term):
        lines.append(f"Synonyms: {'; '.join(synonyms)}")
    # A term can have dozens of paths that differ in one step. Those that add an ancestor are enough.
    seen: set[str] = set()
    for path in _paths(term):
        if not seen.issuperset(path):
            seen.update(path)
            lines.append(f"Path: {' > '.join(map(ontology.name, path))}")
    for other in list(ontology.lineage(term))[: n_defined + 1]:
        if definition := ontology.definition(other):
            lines.append(f"Definition of {ontology.name(other)} ({other}): {definition}")
    return "\n".join(lines)


def term_knowledge(term: str | None, *, n_defined: int = 0) -> str:
    """Tell the judge about the true type."""
    if term is None:
        return "The true label has no Cell Ontology term."
    return f"The true type in the Cell Ontology: {describe_term(term, n_defined=n_defined)}"


def _markers(cell: KnowledgeCell) -> str:
    if not cell.markers:
        return "No markers are listed for this type."
    whose = f"the broader type {cell.markers_from}" if cell.markers_from else "this type"
    return f"Markers of {whose}: {', '.join(cell.markers)}"


def _labelled(cells: Sequence[KnowledgeCell]) -> Iterator[tuple[str, KnowledgeCell]]:
    """Yield each cell that is no control, with an id of its type and its number within the type."""
    counts: Counter[str] = Counter()
    for cell in cells:
        if not cell.responses:
            kind = cell.ontology_id or cell.label
            counts[kind] += 1
            yield f"{kind}/{counts[kind]}", cell


def _annotation(cells: Sequence[KnowledgeCell]) -> Iterator[Item]:
    for name, cell in _labelled(cells):
        knowledge = term_knowledge(cell.ontology_id)
        yield Item(ANNOTATION, name, prompts.annotation(cell), cell.label, knowledge, cell.label, [cell])


def _captioning(cells: Sequence[KnowledgeCell]) -> Iterator[Item]:
    for name, cell in _labelled(cells):
        truth = f"{cell.label}. {cell.description}".strip()
        knowledge = f"{term_knowledge(cell.ontology_id, n_defined=_DEFINED_ANCESTORS)}\n{_markers(cell)}"
        flags = [] if cell.description else ["no definition"]
        reference = cell.description or cell.label
        yield Item(
            CAPTIONING, name, prompts.captioning(cell), truth, knowledge, reference, [cell], flags=flags
        )


def _generation(cells: Sequence[KnowledgeCell]) -> Iterator[Item]:
    types = defaultdict(list)
    for name, cell in _labelled(cells):
        types[cell.ontology_id, cell.label, cell.species].append((name, cell))
    for members in types.values():
        name, cell = members[0]
        examples = [example for _, example in members[:MAX_EXAMPLES]]
        truth = "\n".join(f"A real cell: {' '.join(example.sentence)}" for example in examples)
        knowledge = f"{cell.label}. {cell.description}\n{_markers(cell)}"
        flags = ["no markers of its own"] if cell.markers_from or not cell.markers else []
        reference = " ".join(cell.sentence)
        yield Item(
            GENERATION, name, prompts.generation(cell), truth, knowledge, reference, examples, flags=flags
        )


def _perturbation(cells: Sequence[KnowledgeCell]) -> Iterator[Item]:
    counts: Counter[str] = Counter()
    for cell in cells:
        for response in cell.responses:
            condition = f"{cell.label} {response.mechanism} {'+'.join(sorted(response.targets))}"
            counts[condition] += 1
            yield Item(
                PERTURBATION,
                f"{condition}/{counts[condition]}",
                prompts.perturbation(cell, response),
                outcome(response.up, response.down, response.sentence),
                response.knowledge,
                " ".join([*sorted(response.up), *sorted(response.down), *response.sentence]),
                [cell],
                response,
                flags=["repeated condition"] if counts[condition] > 1 else [],
            )


def outcome(up: Sequence[str], down: Sequence[str], sentence: Sequence[str]) -> str:
    """Write out the true or predicted effect of a perturbation."""
    return f"Up: {', '.join(up)}\nDown: {', '.join(down)}\nCell sentence: {' '.join(sentence)}"


def of_cells(task: str, cells: Sequence[KnowledgeCell]) -> list[Item]:
    """Return the items that cells give for a task."""
    build = {
        ANNOTATION: _annotation,
        CAPTIONING: _captioning,
        GENERATION: _generation,
        PERTURBATION: _perturbation,
    }
    return list(build[task](cells)) if task in build else []


def of_question(asked: PaperQuestion) -> Item:
    """Return the item for a question about a paper."""
    paper = {"Title": asked.title, "Abstract": asked.abstract, "Passage": asked.passage}
    knowledge = "\n".join(f"{name}: {text}" for name, text in paper.items() if text)
    prompt = prompts.question(asked.kind, asked.question)
    return Item(
        QUESTIONS,
        asked.id,
        prompt,
        asked.answer,
        knowledge,
        asked.answer,
        question=asked.question,
        flags=asked.flags,
    )
