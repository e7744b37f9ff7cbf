"""From answers to a result: grade them, measure them, and say what failed."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from scllm import __version__
from scllm._utils.errors import warn
from scllm.bench._arena import judge, prompts
from scllm.bench._arena.answers import Answer
from scllm.bench._arena.baselines import Baseline
from scllm.bench._arena.items import Item
from scllm.bench._arena.measures import Similarity, measure
from scllm.bench._arena.result import ArenaResult
from scllm.knowledge import ontology
from scllm.llm import Backend, Reply, Run

FORMAT_VERSION = 1


def report(
    run: Run,
    judges: Sequence[Backend],
    cases: Sequence[tuple[Item, Reply, Answer | None]],
    params: dict[str, Any],
    *,
    baselines: Mapping[str, Mapping[str, Baseline]] | None = None,
    bertscore: Similarity | None = None,
) -> ArenaResult:
    """Have the answers graded, and gather all that is known of each item."""
    asked, _, answers = zip(*cases, strict=True)
    verdicts = judge.verdicts(run, judges, asked, answers)
    measures, metrics = measure(asked, answers, baselines or {}, bertscore)
    items = pd.DataFrame([_row(*case) for case in cases])
    graded = (
        judge.combine(verdicts).reindex(pd.MultiIndex.from_frame(items[["task", "id"]])).set_axis(items.index)
    )
    unjudged = graded["score"].isna() & bool(judges)
    items = items.assign(
        score=graded["score"],
        reason=graded["reason"].astype("string").fillna("").astype(str),
        by_rule=graded["by_rule"].eq(True),
        status=np.select([items["error"] != "", unjudged], ["unanswered", "unjudged"], "ok"),
        error=items["error"] + graded["error"].astype("string").fillna("").astype(str),
    )
    _warn(items)
    params = {
        "format_version": FORMAT_VERSION,
        **params,
        "judges": judge.names(judges),
        "judge_settings": json.dumps([model.settings() for model in judges], default=str),
        "scllm_version": __version__,
        "prompt_version": prompts.VERSION,
        "ontology_version": ontology.VERSION,
    }
    return ArenaResult(items.join(measures), metrics, verdicts, params, run.usage.to_dict())


def _row(item: Item, reply: Reply, answer: Answer | None) -> dict[str, Any]:
    return {
        "task": item.task,
        "id": item.id,
        "prompt": item.prompt,
        "reply": reply.text,
        "reasoning": reply.reasoning,
        "answer": answer.text if answer else None,
        "ontology_id": answer.term if answer else None,
        "truth": item.truth,
        "knowledge": item.knowledge,
        "check": answer.check if answer else "",
        "flags": "; ".join(item.flags),
        "unformatted": bool(answer and not answer.tagged),
        "error": reply.error,
    }


def _warn(items: pd.DataFrame) -> None:
    failed = items[items["error"] != ""]
    if len(failed):
        first = failed.iloc[0]
        warn(
            f"{len(failed):,} of {len(items):,} items lack an answer or a judge's grade, which is missing "
            f"and not zero. The first is {first['task']} {first['id']}: {first['error']}. A rerun asks only "
            "for the replies that are not cached."
        )
