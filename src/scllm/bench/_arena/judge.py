"""Have answers graded by one model or several."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import pandas as pd

from scllm.bench._arena import prompts, tags
from scllm.bench._arena.answers import Answer
from scllm.bench._arena.items import Item
from scllm.llm import Backend, Question, Request, Run

COLUMNS = ["task", "id", "judge", "score", "reason", "by_rule", "error"]


def names(judges: Sequence[Backend]) -> list[str]:
    """Return the judges' names, numbered where they repeat."""
    seen: Counter[str] = Counter()
    unique = []
    for judge in judges:
        seen[judge.name] += 1
        unique.append(judge.name if seen[judge.name] == 1 else f"{judge.name} ({seen[judge.name]})")
    return unique


def _question(item: Item, answer: Answer) -> Question:
    fields = [
        ("Question", item.prompt),
        ("True answer", item.truth),
        ("Reference knowledge", item.knowledge),
        ("Automatic check", answer.check),
        ("Candidate's answer", answer.text or "(empty)"),
    ]
    request = Request(prompts.judging(item.task, fields), max_tokens=512, temperature=0)
    return Question(
        request, partial(tags.grade, answer=answer.text), prompts.JUDGE_REMINDER, expected_tokens=100
    )


def verdicts(
    run: Run, judges: Sequence[Backend], items: Sequence[Item], answers: Sequence[Answer | None]
) -> pd.DataFrame:
    """Return a row for each judge and answer. A grade that cannot be read is missing."""
    cases = [(item, answer) for item, answer in zip(items, answers, strict=True) if answer and judges]
    questions = [_question(item, answer) for item, answer in cases if not answer.settled]
    rows = []
    for judge, name in zip(judges, names(judges), strict=True):
        replies = iter(run.ask(judge, questions, title="Judging with"))
        for item, answer in cases:
            graded, error = answer.settled, ""
            if not graded:
                reply = next(replies)
                graded, error = None if reply.error else tags.grade(reply.text, answer.text), reply.error
            rows.append((item.task, item.id, name, *(graded or (math.nan, "")), bool(answer.settled), error))
    return pd.DataFrame(rows, columns=COLUMNS).astype({"score": float, "by_rule": bool})


def combine(table: pd.DataFrame) -> pd.DataFrame:
    """Return each item's mean score, with the judges' reasons and errors, by task and id."""
    if table["judge"].nunique() > 1:
        signed = table[["reason", "error"]].apply(lambda texts: table["judge"] + ": " + texts)
        table = table.assign(**signed.where(table[["reason", "error"]] != "", ""))
    return table.groupby(["task", "id"], sort=False).agg(
        score=("score", "mean"),
        reason=("reason", _lines),
        by_rule=("by_rule", "all"),
        error=("error", _lines),
    )


def _lines(texts: pd.Series) -> str:
    return "\n".join(filter(None, texts))
