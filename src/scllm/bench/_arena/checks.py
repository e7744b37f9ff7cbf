"""Checks of whether a judge can be trusted."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from scllm.bench._arena.items import ANNOTATION
from scllm.bench._arena.result import ArenaResult

_CORRELATION = ["n", "spearman", "p_value"]


def judge_ontology_correlation(result: ArenaResult) -> pd.DataFrame:
    """Correlate annotation grades with closeness in the Cell Ontology. The paper reports 0.62.

    The judge sees the ontology, so a high value shows that it reads it and little more.

    Parameters
    ----------
    result
        A judged result with the annotation task. Answers that name no term are left out.

    Returns
    -------
    Spearman's correlation with the negated distance, for each `judge`: on `all` answers, as in the
    paper, and on the `judged` ones, without the exact matches that get 5 by rule.
    """
    graded = _graded(result).reindex(
        columns=["task", "judge", "by_rule", "score", "ontology_id", "ontology_distance"]
    )
    graded = graded[graded["task"] == ANNOTATION].dropna()
    if graded.empty:
        raise ValueError("The result has no judged annotation whose answer and truth name ontology terms.")
    rows = [
        (judge, subset, *_spearman(part["score"], -part["ontology_distance"]))
        for judge, own in graded.groupby("judge", sort=False)
        for subset, part in (("all", own), ("judged", own[~own["by_rule"]]))
    ]
    return pd.DataFrame(rows, columns=["judge", "answers", *_CORRELATION])


def judge_agreement(result: ArenaResult) -> pd.DataFrame:
    """Compare the judges' grades, on the answers that both graded and no rule settled.

    Parameters
    ----------
    result
        A result from two judges or more.

    Returns
    -------
    For each task and pair of judges: Spearman's correlation, Cohen's `kappa` with quadratic weights,
    the percentages of grades that are the `same` and `within_one`, and the `difference` between the
    first judge's score and the second's, on the scale of 0 to 100.
    """
    judges = result.params["judges"]
    if len(judges) < 2:
        raise ValueError("Agreement needs two judges. Pass a list as `judge`; cached replies are reused.")
    graded, rows = _graded(result), []
    for task, part in graded[~graded["by_rule"]].groupby("task", sort=False):
        grades = part.pivot(index="id", columns="judge", values="score").reindex(columns=judges)
        for pair in combinations(judges, 2):
            both = grades[list(pair)].dropna()
            first, second = (both[judge] for judge in pair)
            gap = first - second
            by_chance = first.var(ddof=0) + second.var(ddof=0) + gap.mean() ** 2
            kappa = 1 - (gap**2).mean() / by_chance if by_chance else np.nan
            shares = 100 * (gap == 0).mean(), 100 * (gap.abs() <= 1).mean()
            rows.append((task, *pair, *_spearman(first, second), kappa, *shares, 20 * gap.mean()))
    columns = ["task", "first", "second", *_CORRELATION, "kappa", "same", "within_one", "difference"]
    return pd.DataFrame(rows, columns=columns)


def judge_length_bias(result: ArenaResult) -> pd.DataFrame:
    """Correlate grades with the length of the answers, without those that a rule settled.

    Longer answers may also be better, so a correlation is a reason to read the judge's reasons.

    Parameters
    ----------
    result
        A judged result.

    Returns
    -------
    For each task and judge: Spearman's correlation with the number of characters, and the scores of
    the `shorter` and the `longer` half of the answers.
    """
    graded, rows = _graded(result), []
    for names, part in graded[~graded["by_rule"]].groupby(["task", "judge"], sort=False):
        length = part["answer"].map(len)
        longer = length > length.median()
        halves = 20 * part["score"][~longer].mean(), 20 * part["score"][longer].mean()
        rows.append((*names, *_spearman(part["score"], length), *halves))
    return pd.DataFrame(rows, columns=["task", "judge", *_CORRELATION, "shorter", "longer"])


def _graded(result: ArenaResult) -> pd.DataFrame:
    """Return the verdicts that have a grade, with their items' columns."""
    if not result.params["judges"]:
        raise ValueError("The result has no judge to check. Run it again with `judge`.")
    verdicts = result.verdicts.dropna(subset="score")
    return verdicts.merge(result.items, on=["task", "id"], suffixes=("", "_of_item"))


def _spearman(first: pd.Series, second: pd.Series) -> tuple[int, float, float]:
    defined = len(first) > 2 and first.nunique() > 1 and second.nunique() > 1
    rho, p_value = stats.spearmanr(first, second) if defined else (np.nan, np.nan)
    return len(first), rho, p_value
