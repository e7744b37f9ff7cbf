"""The SOAR-RNA benchmark."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scllm import annotation
from scllm._utils.errors import warn
from scllm._utils.files import StrPath
from scllm.annotation.options import Options, Strategy, check_count
from scllm.annotation.verdict import FAILED, OK
from scllm.bench import _soar_data
from scllm.bench._report import OVERALL, Scores, score_items, summarise
from scllm.bench._soar_data import SoarData
from scllm.knowledge.genes import split_names
from scllm.llm import LLM
from scllm.markers.cluster import Cluster, from_lists

_SUBSETS = ("dataset", "tissue")


@dataclass(repr=False)
class SoarResult(Scores):
    """The outcome of :func:`soar`. Its `overall` row also has the items skipped, time, tokens and cost."""

    comparison: pd.DataFrame
    """This run beside other methods. `source` tells `this run`, `recomputed` (stored answers, scored
    on the same items) and `published` (the paper's figures, on its 1,191 items) apart."""
    stored: dict[str, Scores]
    """The full scores of each method whose answers the data holds, on the same items."""
    params: dict[str, Any]
    """The run's settings and versions."""

    @property
    def calibration(self) -> pd.DataFrame:
        """Mean confidence and mean agreement in each fifth of the labelled items, by confidence."""
        metric = "agreement" if self.items["agreement"].notna().any() else "family_agreement"
        items = self.items[["confidence", metric]].dropna().sort_values("confidence", kind="stable")
        fifths = items.groupby(np.arange(len(items)) * 5 // max(len(items), 1) + 1)
        return fifths.mean().assign(n=fifths.size())


def soar(
    llm: LLM = None,
    *,
    strategy: Strategy = "grounded",
    data: StrPath | pd.DataFrame | None = None,
    limit: int | None = None,
    n_genes: int | None = None,
    n_samples: int = 1,
    max_cost: float | None = None,
) -> SoarResult:
    """Annotate SOAR-RNA's marker lists as :func:`scllm.tl.annotate_markers` does, and score the labels.

    Replies are cached, so an interrupted run resumes. Rows without markers are skipped and counted.

    Parameters
    ----------
    llm
        As in :func:`scllm.tl.annotate`; `None` for the atlas alone.
    strategy
        `"grounded"`, or SOAR's `"zero_shot"` or `"cot"`.
    data
        `all.csv` or `soar_rna.json`, their folder, or a table from :func:`from_anndata`. By default
        `all.csv` is downloaded once. Hou and Ji's `agreement` needs their `compiled.csv` and
        `relation.csv` beside the file.
    limit
        Run only this many items, spread evenly over the table.
    n_genes
        How many of each list's markers to use.
    n_samples
        How many answers each model gives for a consensus.
    max_cost
        A limit in US dollars. Items that it leaves unasked fail, and score zero.
    """
    options = Options(llm, strategy, n_genes=n_genes, n_samples=n_samples, max_cost=max_cost)
    source = _soar_data.load(data)
    items = source.items[source.items["markers"] != ""]
    skipped = len(source.items) - len(items)
    if items.empty:
        raise ValueError(f"None of the {skipped} rows has markers.")
    if limit is not None:
        check_count("limit", limit, 10**9)
        items = items.iloc[np.linspace(0, len(items) - 1, min(limit, len(items)), dtype=int)]
    if source.hou_ji is None and not isinstance(data, pd.DataFrame):
        warn("`agreement` is missing, because `compiled.csv` and `relation.csv` are not beside the data.")

    start = time.perf_counter()
    outcome = annotation.annotate(clusters_of(items), options)
    table = outcome.clusters.set_axis(items.index)
    seconds = time.perf_counter() - start
    answers = [v.answer or (v.label if v.status == OK else "") for v in outcome.verdicts]
    decided = table.drop(columns=["markers", "n_cells"]).assign(answer=answers)
    items = score_items(items.join(decided), source.hou_ji)

    scores = summarise(items, _SUBSETS)
    usage = outcome.usage.to_dict() | {"seconds": seconds, "seconds_per_item": seconds / len(items)}
    for name, value in {"skipped": skipped, "failed": (items["status"] == FAILED).sum(), **usage}.items():
        scores.loc[OVERALL, name] = value
    run = scores.loc[[OVERALL]].assign(
        method=f"scllm ({outcome.params['llm'] or 'no LLM'})", strategy=strategy
    )
    stored = _stored(source, items.index, _SUBSETS)
    others = [_overall(stored)] if stored else []
    others += [] if isinstance(data, pd.DataFrame) else [soar_published()]
    comparison = pd.concat([run.assign(source="this run"), *others], ignore_index=True)
    return SoarResult(scores, items, _labels_first(comparison), stored, outcome.params)


def clusters_of(items: pd.DataFrame) -> list[Cluster]:
    """Return a cluster for each item. The lists of one data set share a species."""
    clusters: dict[str, Cluster] = {}
    for _, part in items.groupby(["dataset", "species"], dropna=False):
        lists = {str(name): split_names(markers) for name, markers in part["markers"].items()}
        found = from_lists(lists, species=part["species"].iloc[0])
        clusters |= {
            c.name: replace(c, tissue=tissue) for c, tissue in zip(found, part["tissue"], strict=True)
        }
    return [clusters[str(name)] for name in items.index]


def soar_stored(data: StrPath | None = None) -> pd.DataFrame:
    """Score the stored answers of GPT-4, GPT-3.5, CellMarker2.0, SingleR and ScType on every row.

    Parameters
    ----------
    data
        Hou and Ji's `all.csv` or its folder; by default it is downloaded once.

    Returns
    -------
    One row for each `method`. SingleR and ScType have no answer for many rows, which count as wrong.
    """
    source = _soar_data.load(data)
    if not source.stored:
        raise ValueError(f"{data} holds no stored answers; Hou and Ji's `all.csv` does.")
    return _labels_first(_overall(_stored(source, source.items.index)))


def soar_published(benchmark: str = "rna") -> pd.DataFrame:
    """Return the scores in the SOAR paper.

    Parameters
    ----------
    benchmark
        `"rna"`, `"multiome_rna"` or `"multiome_atac"`.
    """
    table = pd.read_csv(Path(__file__).with_name("soar_published.tsv"), sep="\t", index_col="benchmark")
    if benchmark not in table.index:
        raise ValueError(f"Choose `benchmark` from {', '.join(table.index.unique())}, not {benchmark!r}.")
    table = table.loc[benchmark].reset_index(drop=True)
    return _labels_first(table.assign(source="published", n=1191 if benchmark == "rna" else 35))


def _stored(source: SoarData, rows: pd.Index, by: Sequence[str] = ()) -> dict[str, Scores]:
    items = {
        method: score_items(source.items.loc[rows].join(answers), source.hou_ji)
        for method, answers in source.stored.items()
    }
    return {method: Scores(summarise(scored, by), scored) for method, scored in items.items()}


def _overall(stored: dict[str, Scores]) -> pd.DataFrame:
    rows = [result.scores.loc[[OVERALL]].assign(method=method) for method, result in stored.items()]
    return pd.concat(rows, ignore_index=True).assign(source="recomputed")


def _labels_first(table: pd.DataFrame) -> pd.DataFrame:
    first = [column for column in ("method", "strategy", "source", "n") if column in table]
    return table[[*first, *table.columns.drop(first)]]
