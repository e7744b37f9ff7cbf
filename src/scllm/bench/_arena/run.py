"""Put a model, or annotations made elsewhere, before the judge."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from scllm import annotation
from scllm._utils.errors import listing
from scllm._utils.files import StrPath
from scllm.annotation.options import Options, check_count
from scllm.annotation.parsing import UNKNOWN
from scllm.annotation.prompts import cell_sentence
from scllm.annotation.verdict import FAILED
from scllm.bench._arena import answers, items, release
from scllm.bench._arena.answers import Answer
from scllm.bench._arena.baselines import baselines
from scllm.bench._arena.bertscore import BertScore
from scllm.bench._arena.cell import SENTENCE_LENGTH, KnowledgeCell
from scllm.bench._arena.items import ANNOTATION, CAPTIONING, GENERATION, PERTURBATION, QUESTIONS, TASKS, Item
from scllm.bench._arena.report import report
from scllm.bench._arena.result import ArenaResult
from scllm.bench._arena.sources import folder_of
from scllm.bench._report import Scores
from scllm.bench._soar import SoarResult
from scllm.knowledge import ontology, resolver
from scllm.llm import LLM, Backend, Question, Reply, Request, Run, backends
from scllm.markers.cluster import Cluster, from_lists

ATLAS = "scllm (no LLM)"
# Two hundred gene symbols take about a thousand tokens.
_MAX_TOKENS = dict(zip(TASKS, (1024, 1024, 2048, 2048, 2048), strict=True))


def arena(
    llm: LLM = None,
    *,
    judge: LLM = None,
    tasks: str | Sequence[str] | None = None,
    data: StrPath | Sequence[KnowledgeCell] | None = None,
    limit: int | None = None,
    max_cost: float | None = None,
    bertscore: str | None = None,
) -> ArenaResult:
    """Run a model on SC-Arena.

    Replies and grades are cached, so an interrupted run resumes and a judge can be added later.

    Parameters
    ----------
    llm
        One model, as in :func:`scllm.tl.annotate`. `None` enters scllm's atlas, which only annotates.
    judge
        The model that grades the answers, or a list whose grades are averaged. Without one the result
        has only the scores that need no judge.
    tasks
        Any of `"annotation"`, `"captioning"`, `"generation"`, `"perturbation"` and `"questions"`, or
        the paper's CTA, CC, CG, PP and SQA. By default all that the model and the data allow.
    data
        A folder with the released files, or cells from :func:`knowledge_cells`. By default the files
        are downloaded once.
    limit
        Run only this many items of each task, spread evenly over it.
    max_cost
        A limit in US dollars, for the model and the judges together. Items left unasked are missing.
    bertscore
        An encoder, such as `"FacebookAI/roberta-large"`, with which to add BERTScore to the lexical
        metrics. Needs the `local` extra.

    Examples
    --------
    >>> result = scllm.bench.arena("openai:gpt-4o", judge="openai:gpt-4o-mini", limit=20)
    >>> result.scores
    """
    models, judges, run = backends(llm), backends(judge), Run(max_cost=max_cost)
    if len(models) > 1:
        raise ValueError("`llm` takes one model. Run each, and rank the results with `arena_leaderboard`.")
    if limit is not None:
        check_count("limit", limit, 10**9)
    chosen = _tasks(tasks, has_model=bool(models))
    released = isinstance(data, str | os.PathLike | None)
    if isinstance(data, str | os.PathLike | None):
        by_task = _released_items(data, chosen, judged=bool(judges))
    else:
        by_task = _own_items(data, chosen, required=tasks is not None)
    similarity = BertScore(bertscore) if bertscore else None
    asked = [item for listed in by_task.values() for item in _sample(listed, limit)]

    if models:
        replies = run.ask(models[0], [_question(item, models[0]) for item in asked])
        read = [
            None if r.error else answers.read(item, r.text) for item, r in zip(asked, replies, strict=True)
        ]
    else:
        replies, read = _from_atlas(asked)
    params = {
        "llm": models[0].name if models else ATLAS,
        "llm_settings": json.dumps([model.settings() for model in models], default=str),
        "data": "released" if released else "own",
        "limit": limit if len(asked) < sum(map(len, by_task.values())) else None,
        "bertscore": bertscore,
    }
    cases = list(zip(asked, replies, read, strict=True))
    trivial = {task: baselines(listed) for task, listed in by_task.items()}
    return report(run, judges, cases, params, baselines=trivial, bertscore=similarity)


def _tasks(tasks: str | Sequence[str] | None, *, has_model: bool) -> list[str]:
    if tasks is None:
        return list(TASKS) if has_model else [ANNOTATION]
    names = [str(name).strip().lower() for name in (tasks.split(",") if isinstance(tasks, str) else tasks)]
    chosen = {items.ABBREVIATIONS.get(name, name) for name in names}
    if not chosen or chosen - set(TASKS):
        raise ValueError(f"Choose `tasks` from {listing(TASKS)}, not {listing(sorted(chosen - set(TASKS)))}.")
    if not has_model and chosen != {ANNOTATION}:
        raise ValueError("Without `llm`, scllm's atlas answers, and it can do only the task 'annotation'.")
    return [task for task in TASKS if task in chosen]


def _released_items(data: StrPath | None, tasks: Sequence[str], *, judged: bool) -> dict[str, list[Item]]:
    """Read the files that the tasks need, and no others."""
    folder, cells = folder_of(data), []
    if {ANNOTATION, CAPTIONING, GENERATION}.intersection(tasks):
        cells += release.read_cells(folder, markers=CAPTIONING in tasks or GENERATION in tasks)
    if PERTURBATION in tasks:
        cells += release.read_controls(folder, knowledge=judged)
    by_task = {task: items.of_cells(task, cells) for task in tasks}
    if QUESTIONS in tasks:
        by_task[QUESTIONS] = list(map(items.of_question, release.read_questions(folder)))
    return by_task


def _own_items(
    data: Sequence[KnowledgeCell], tasks: Sequence[str], *, required: bool
) -> dict[str, list[Item]]:
    if not isinstance(data, Sequence) or not all(isinstance(cell, KnowledgeCell) for cell in data):
        raise TypeError(
            "`data` takes a folder or a list of knowledge cells. For an AnnData, pass "
            "`scllm.bench.knowledge_cells(adata, groupby)`."
        )
    by_task = {task: found for task in tasks if (found := items.of_cells(task, data))}
    if not by_task or (required and len(by_task) < len(tasks)):
        raise ValueError(f"The cells give no items for {listing(t for t in tasks if t not in by_task)}.")
    return by_task


def _sample(listed: list[Item], limit: int | None) -> list[Item]:
    return [
        listed[i] for i in np.linspace(0, len(listed) - 1, min(limit or len(listed), len(listed)), dtype=int)
    ]


def _cluster(item: Item) -> Cluster:
    cell = item.cells[0]
    cluster = from_lists({item.id: cell.sentence}, species=cell.species, tissue=cell.tissue)[0]
    return replace(cluster, sentence=cell.sentence)


def _question(item: Item, model: Backend) -> Question:
    messages = [{"role": "user", "content": item.prompt}]
    if item.task == ANNOTATION and not model.chat:
        messages = cell_sentence(_cluster(item), None)
    # Any text is an answer. Asking again until the form is right would favour the models that get it wrong.
    return Question(Request(messages, _MAX_TOKENS[item.task], temperature=0), keep_cut_off=True)


def _from_atlas(asked: Sequence[Item]) -> tuple[list[Reply], list[Answer | None]]:
    """Annotate each sentence as a list of markers. The atlas never sees the judge's markers."""
    verdicts = annotation.annotate(list(map(_cluster, asked)), Options(n_genes=SENTENCE_LENGTH)).verdicts
    replies = [Reply(verdict.label or UNKNOWN, verdict.rationale) for verdict in verdicts]
    return replies, [
        answers.of_label(reply.text, item.truth, item.cells[0].ontology_id, term=verdict.id)
        for item, reply, verdict in zip(asked, replies, verdicts, strict=True)
    ]


def judge_annotations(
    annotations: Scores | pd.DataFrame, *, judge: LLM, max_cost: float | None = None
) -> ArenaResult:
    """Grade cell-type labels against true ones, as in SC-Arena's annotation task.

    Parameters
    ----------
    annotations
        The result of :func:`soar` or :func:`compare`, or a table with the columns `label` and
        `true_label`. It may also have `ontology_id`, `true_id`, `tissue`, and `n_cells` to weigh rows
        by. An empty label scores 0, unless its `status` is `failed`, which is missing.
    judge
        The model that grades the labels, or a list whose grades are averaged.
    max_cost
        A limit in US dollars.

    Returns
    -------
    A result with the one task `annotation`, whose `.items` are in the order of the input. Its
    `.metrics` count each row once.
    """
    judges = backends(judge)
    if not judges:
        raise ValueError("`judge` must name a model.")
    table = annotations.items if isinstance(annotations, Scores) else annotations
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"`annotations` takes a benchmark's result or a table, not {type(table).__name__}. "
            "For an AnnData, pass `scllm.bench.compare(adata, key, reference)`."
        )
    table = table if "label" in table else table.rename(columns={"answer": "label"})
    if table.empty or not {"label", "true_label"} <= set(table):
        raise ValueError(f"`annotations` needs rows with `label` and `true_label`. It has: {listing(table)}.")
    columns = ["label", "true_label", "ontology_id", "true_id", "tissue", "status"]
    texts = table.reindex(columns=columns).astype("string").fillna("").to_numpy(object)
    cases = [_case(str(number), *map(str.strip, row)) for number, row in enumerate(texts, 1)]
    weights = pd.to_numeric(table["n_cells"], errors="coerce").to_numpy(float) if "n_cells" in table else None
    if weights is not None and not (weights > 0).all():
        raise ValueError("`n_cells` must be a positive number in every row. Drop it to count rows alike.")
    name = annotations.params["llm"] or ATLAS if isinstance(annotations, SoarResult) else "annotations"
    params = {"llm": name, "data": "own", "limit": None}
    result = report(Run(max_cost=max_cost), judges, cases, params)
    return result if weights is None else replace(result, items=result.items.assign(n_cells=weights))


def _case(
    row: str, label: str, truth: str, term: str, true: str, tissue: str, status: str
) -> tuple[Item, Reply, Answer | None]:
    if not truth:
        raise ValueError(f"Row {row} of `annotations` has no true label.")
    true_id = ontology.current(true) or resolver.resolve(truth, tissue)
    prompt = f"Which cell type is this cluster{f' from {tissue}' if tissue else ''}?"
    item = Item(ANNOTATION, row, prompt, truth, items.term_knowledge(true_id), truth)
    if status == FAILED:
        return item, Reply(error="the annotation failed"), None
    text = label[: answers.MAX_ANSWER]
    return (
        item,
        Reply(label),
        answers.of_label(text, truth, true_id, tissue=tissue, term=ontology.current(term)),
    )
