"""Replies that take no knowledge of the item, to set beside a model's."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from scllm.bench._arena.answers import hierarchical_f1
from scllm.bench._arena.cell import SENTENCE_LENGTH, KnowledgeCell
from scllm.bench._arena.items import ANNOTATION, CAPTIONING, GENERATION, PERTURBATION, Item

Baseline = Callable[[Item], str]


def baselines(items: Sequence[Item]) -> dict[str, Baseline]:
    """Return a task's trivial strategies by name, fitted to all its items."""
    task, cells = items[0].task, [cell for item in items for cell in item.cells]
    if task == ANNOTATION:
        # The root is near every term, which makes it the answer to beat on distance.
        return {
            f"always {name!r}": _always(f"[Predicted_Cell_Type: {name}]")
            for name in (_central(cells).label, "cell")
        }
    if task == CAPTIONING:
        cell = _central(cells)
        return {f"always describe {cell.label!r}": _always(f"[Captioning: {cell.label}. {cell.description}]")}
    if task == GENERATION:
        counts = Counter(gene for cell in cells for gene in cell.sentence)
        common = " ".join(gene for gene, _ in counts.most_common(SENTENCE_LENGTH))
        return {"always the commonest genes": _always(f"[Cell_Sentence: {common}]")}
    if task == PERTURBATION:
        rises = sum(len(item.response.up) - len(item.response.down) for item in items if item.response) >= 0
        return {f"copy the control, all genes {'up' if rises else 'down'}": lambda item: _copy(item, rises)}
    return {"repeat the question": lambda item: f"[Answer: {item.question}]"}


def _always(reply: str) -> Baseline:
    return lambda item: reply


def _central(cells: Sequence[KnowledgeCell]) -> KnowledgeCell:
    """Return the cell whose term is closest to all the others."""
    best = _medoid(tuple(cell.ontology_id for cell in cells if cell.ontology_id))
    return next(cell for cell in cells if cell.ontology_id == best)


@lru_cache(maxsize=8)
def _medoid(terms: tuple[str, ...]) -> str | None:
    counts = Counter(terms)
    return max(counts, key=lambda a: sum(n * hierarchical_f1(a, b) for b, n in counts.items()), default=None)


def _copy(item: Item, rises: bool) -> str:
    changed = ", ".join(sorted([*item.response.up, *item.response.down])) if item.response else ""
    up, down = (changed, "") if rises else ("", changed)
    return f"[Up: {up}] [Down: {down}] [Cell_Sentence: {' '.join(item.cells[0].sentence)}]"
