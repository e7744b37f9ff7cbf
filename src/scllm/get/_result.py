"""A result as it is stored in `.uns` and `.obs`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scllm._utils.errors import listing
from scllm.get._container import Container, Data, is_mudata
from scllm.knowledge.levels import roll_up
from scllm.markers.groups import Groups

FORMAT_VERSION = 1
DEFAULT_KEY = "llm_celltype"
_TABLES = ("clusters", "candidates", "evidence", "replaced")
# Stored as categoricals, the only text that can be missing in every file format.
_OPTIONAL_TEXT = ("label", "ontology_id", "ontology_name")


@dataclass
class Result:
    """All that a run leaves in `.uns[key]`."""

    params: dict[str, Any]
    usage: dict[str, float]
    clusters: pd.DataFrame
    candidates: pd.DataFrame
    evidence: pd.DataFrame
    replaced: pd.DataFrame | None = None
    """The automatic rows of clusters with a manual label, and a fingerprint of their `cells`."""
    roll_ups: dict[str, list[str]] = field(default_factory=dict)
    """The columns of coarser labels to keep up to date, with the types of each."""


def is_result(stored: object) -> bool:
    """Tell whether an entry of `.uns` is one of scllm's results."""
    return (
        isinstance(stored, Mapping) and "clusters" in stored and "scllm_version" in stored.get("params", ())
    )


def locate(data: Data, key: str, mod: str | None = None) -> tuple[Container, str]:
    """Find the modality that holds a result. `key` may be written `mod:key`."""
    if not is_mudata(data) or mod is not None:
        containers = [Container.of(data, mod)]
    elif (prefix := key.partition(":")[0]) in data.mod:
        containers, key = [Container(data, prefix)], key.partition(":")[2]
    else:
        containers = [Container(data, name) for name in data.mod]
    holders = [container for container in containers if is_result(container.adata.uns.get(key))]
    if len(holders) > 1:
        raise ValueError(
            f"Several modalities have {key!r}. Pass one of {listing(c.mod for c in holders)} as `mod`."
        )
    if not holders:
        others = [name for c in containers for name, stored in c.adata.uns.items() if is_result(stored)]
        advice = f"There are: {listing(others)}." if others else "Run `scllm.tl.annotate` first."
        raise KeyError(f"No annotation is stored under {key!r}. {advice}")
    return holders[0], key


def read(container: Container, key: str) -> Result:
    """Return a copy of a stored result."""
    stored = container.adata.uns[key]
    if (version := stored["params"]["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"{key!r} has the format {version} of a newer scllm. Upgrade scllm to read it.")
    return Result(
        params={name: _plain(value) for name, value in stored["params"].items()},
        usage={name: _plain(value) for name, value in stored["usage"].items()},
        roll_ups=json.loads(stored["roll_ups"]),
        **{name: _loaded(stored[name]) for name in _TABLES if name in stored},
    )


def write(container: Container, key: str, result: Result, groups: Groups) -> None:
    """Store a result, and label the cells."""
    table = result.clusters.reindex(groups.names)
    columns = {
        key: _per_cell(table["label"], groups),
        f"{key}_ontology_id": _per_cell(table["ontology_id"], groups),
        f"{key}_confidence": np.append(table["confidence"].to_numpy(float), np.nan)[groups.codes],
    }
    for name, types in result.roll_ups.items():
        named = table[["label", "ontology_id"]].astype(object).where(table.notna(), None).to_numpy()
        coarse = pd.DataFrame([roll_up(term, types) or (label, term) for label, term in named])
        columns |= {name: _per_cell(coarse[0], groups), f"{name}_ontology_id": _per_cell(coarse[1], groups)}
    stored = {name: _storable(part) for name in _TABLES if (part := getattr(result, name)) is not None}
    params = {**result.params, "format_version": FORMAT_VERSION}
    container.set_columns(columns)
    container.adata.uns[key] = {
        "params": params,
        "usage": result.usage,
        "roll_ups": json.dumps(result.roll_ups),
        **stored,
    }


def result_columns(stored: Mapping[str, Any], key: str) -> list[str]:
    """Return the columns of `.obs` that belong to a stored result."""
    labels = [key, *json.loads(stored["roll_ups"])]
    return [*labels, *(f"{name}_ontology_id" for name in labels), f"{key}_confidence"]


def current_groups(container: Container, key: str, result: Result) -> Groups:
    """Return the clusters that a result describes, and make sure that they are still those."""
    groups = container.groups(result.params["groupby"], at_least=1)
    given = container.adata.obs.get(key)
    known = given is not None and set(groups.names) <= set(result.clusters.index)
    if known:
        expected = _per_cell(result.clusters["label"].reindex(groups.names), groups)
        # Renaming the labels keeps them valid; moving cells between them does not.
        pairs = pd.DataFrame(
            {"expected": expected.codes, "given": pd.Categorical(given).codes, "cluster": groups.codes}
        )
        pairs = pairs.drop_duplicates()
        known = (
            pairs["cluster"].is_unique and pairs.drop_duplicates(["expected", "given"])["expected"].is_unique
        )
    if not known:
        raise ValueError(
            f"The clusters in {result.params['groupby']!r} no longer match the labels in {key!r}. "
            "Run `scllm.tl.annotate` again."
        )
    return groups


def _categorical(values: pd.Series) -> pd.Categorical:
    categories = pd.Index(values.dropna().unique().tolist(), dtype=object)
    return pd.Categorical.from_codes(categories.get_indexer(values.astype(object)), categories)


def _per_cell(values: pd.Series, groups: Groups) -> pd.Categorical:
    labels = _categorical(values)
    return pd.Categorical.from_codes(np.append(labels.codes, -1)[groups.codes], labels.categories)


def _storable(table: pd.DataFrame) -> pd.DataFrame:
    """Use only the dtypes that both anndata stacks write and read."""
    table = table.astype({name: object for name in table if table[name].dtype.kind not in "biuf"})
    table = table.assign(**{name: _categorical(table[name]) for name in _OPTIONAL_TEXT if name in table})
    if "n_cells" in table:
        table = table.astype({"n_cells": int}).set_axis(table.index.astype(object))
    return table


def _loaded(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype({name: object for name in _OPTIONAL_TEXT if name in table}).copy()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
