"""A run in the words of a methods section."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import pandas as pd

from scllm.annotation.verdict import FAILED, MANUAL, NO_TYPE

_VALUES = {
    "counts": "counts, scaled to 10,000 per cell and log-transformed",
    "not log-transformed": "values scaled to 10,000 per cell and log-transformed",
    "log-normalised": "log-normalised values",
    "scaled": "scaled values",
}
_PROMPTS = {"zero_shot": "zero-shot", "cot": "two-stage chain-of-thought"}


def methods_paragraph(params: Mapping[str, Any], clusters: pd.DataFrame) -> str:
    """Describe a run from its parameters and its cluster table."""
    get = params.get
    sample = ", ".join(filter(None, [get("species"), None if get("tissue_is_column") else get("tissue")]))
    parts = [f"{len(clusters)} clusters ({sample}) were annotated with scllm {get('scllm_version')}."]
    if get("matrix"):
        rest = f"the other cells with the same {get('within')}" if get("within") else "all other cells"
        parts.append(
            f"Markers of each cluster in {get('groupby')} were ranked against {rest} by Welch's t-test on "
            f"{_VALUES[params['matrix_values']]} ({get('matrix')})."
        )
    if get("tissue_is_column"):
        parts.append(f"Each cluster's tissue was taken from {get('tissue')}.")
    if get("protein"):
        parts.append("Enriched surface proteins joined the evidence.")
    if get("strategy") == "grounded":
        sources = [f"scllm's marker atlas (version {get('atlas_version')})"] * bool(get("use_atlas"))
        sources += [f"a marker database ({PurePath(get('marker_db') or '').name})"] * bool(get("marker_db"))
        parts.append(f"Candidate cell types were retrieved from {' and '.join(sources)}.")
        parts.append(
            f"The label was decided by {get('llm')} (prompt version {get('prompt_version')})."
            if get("llm")
            else "The candidate with the highest expected agreement was taken; no language model was used."
        )
    else:
        parts.append(f"Labels were given by {get('llm')} with SOAR's {_PROMPTS[params['strategy']]} prompt.")
    if get("n_votes", 1) > 1:
        parts.append(
            f"{get('n_votes')} answers per cluster were combined by a majority vote over the ontology."
        )
    if get("labels"):
        parts.append(f"Answers were restricted to {len(params['labels'])} given labels.")
    parts.append(f"Labels were mapped to the Cell Ontology ({get('ontology_version')}).")
    outcomes = {MANUAL: "labelled manually", NO_TYPE: "left unknown", FAILED: "without a usable reply"}
    counts = clusters["status"].value_counts()
    parts += [
        f"Clusters {words}: {counts[status]}." for status, words in outcomes.items() if status in counts
    ]
    return " ".join(parts)
