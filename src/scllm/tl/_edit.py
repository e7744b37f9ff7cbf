"""Changes to a stored result: manual labels and coarser levels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from scllm._utils.errors import listing, warn
from scllm.annotation.options import check_text
from scllm.annotation.tables import one_spelling
from scllm.annotation.verdict import MANUAL
from scllm.get import _result
from scllm.get._container import Container, Data
from scllm.get._result import DEFAULT_KEY, Result
from scllm.knowledge import ontology, resolver
from scllm.knowledge.celltypes import label_of
from scllm.knowledge.levels import BROAD_TYPES
from scllm.markers.groups import Groups, cluster_name

_DECISION = ["label", "ontology_id", "ontology_name", "confidence", "status", "rationale"]


def relabel(
    data: Data,
    labels: Mapping[Any, str | None],
    *,
    reason: str | None = None,
    key: str = DEFAULT_KEY,
    mod: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Set the labels of clusters by hand.

    They get the status `manual` and their ontology ids. They survive later runs of
    :func:`annotate` for as long as a cluster has the same cells, even under another name.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    labels
        For each cluster a cell type's name or ontology id, or `None` to restore the automatic label.
    reason
        Stored as the rationale.
    key
        The `key_added` of the run to correct.
    mod
        The modality, if several hold `key`.
    copy
        Return a corrected copy instead of writing to `data`.

    Examples
    --------
    >>> scllm.tl.relabel(adata, {"4": "MAIT cell"}, reason="SLC4A10 in most cells")
    """
    check_text("reason", reason)
    container, key = _result.locate(data, key, mod)
    container.check_writable(copy=copy)
    result = _result.read(container, key)
    groups = _result.current_groups(container, key, result)
    changes = {cluster_name(cluster): label for cluster, label in labels.items()}
    if missing := [name for name in changes if name not in groups.names]:
        raise ValueError(
            f"There is no cluster {listing(missing)}. The clusters are: {listing(groups.names)}."
        )
    decisions = {
        name: None if label is None else _decision(label, result, reason) for name, label in changes.items()
    }
    _apply(result, _renamed(container, key, result, groups) | decisions, _fingerprints(container, groups))
    container = container.writable(copy=copy)
    _result.write(container, key, result, groups)
    return container.data if copy else None


def roll_up(
    data: Data,
    to: Iterable[str] | None = None,
    *,
    key: str = DEFAULT_KEY,
    key_added: str | None = None,
    mod: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Add coarser labels, by following each label up the Cell Ontology.

    Sets `.obs[key_added]` and `.obs[f"{key_added}_ontology_id"]`. Later runs and corrections keep
    them up to date.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    to
        Names or ids of the coarser types; by default broad ones such as T cell, macrophage and
        epithelial cell. Each cluster gets the nearest. One that belongs to none keeps its label.
    key
        The `key_added` of the run.
    key_added
        The new column; by default `f"{key}_broad"`.
    mod
        The modality, if several hold `key`.
    copy
        Return a copy instead of writing to `data`.

    Examples
    --------
    >>> scllm.tl.roll_up(adata, ["lymphocyte", "myeloid cell"], key_added="lineage")
    """
    container, key = _result.locate(data, key, mod)
    container.check_writable(copy=copy)
    result = _result.read(container, key)
    key_added = key_added or f"{key}_broad"
    check_key(container, key_added, inputs=[result.params["groupby"], key])
    types = list(BROAD_TYPES if to is None else [to] if isinstance(to, str) else to)
    if unknown := [name for name in types if not resolver.resolve(name)]:
        raise ValueError(f"The Cell Ontology has no term for {listing(unknown)}. Try other names, or ids.")
    result.roll_ups[key_added] = types
    groups = _result.current_groups(container, key, result)
    if renamed := _renamed(container, key, result, groups):
        _apply(result, renamed, _fingerprints(container, groups))
    container = container.writable(copy=copy)
    _result.write(container, key, result, groups)
    return container.data if copy else None


def check_key(container: Container, key: str, inputs: Iterable[str | None]) -> None:
    """Reject a name for results that cannot be saved, or that would destroy something else."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"`key_added` must be a name without '/', not {key!r}.")
    if {key, f"{container.mod}:{key}"} & {*inputs}:
        raise ValueError(
            f"`key_added={key!r}` would overwrite a column that this call reads. Choose another."
        )
    if key in container.adata.uns and not _result.is_result(container.adata.uns[key]):
        raise ValueError(f"`key_added={key!r}` would overwrite `.uns[{key!r}]`. Choose another.")


def carry_over(earlier: Result, result: Result, container: Container, groups: Groups) -> None:
    """Keep an earlier result's coarser levels, and its manual labels where the cells are the same."""
    result.roll_ups = {name: types for name, types in earlier.roll_ups.items() if name in container.adata.obs}
    if earlier.replaced is None:
        return
    fingerprints = _fingerprints(container, groups)
    now = {cells: name for name, cells in fingerprints.items()}
    then = earlier.replaced["cells"].to_dict()
    kept = {
        now[cells]: earlier.clusters.loc[name, _DECISION].to_list()
        for name, cells in then.items()
        if cells in now
    }
    _apply(result, kept, fingerprints)
    if lost := [
        f"{name}: {earlier.clusters.loc[name, 'label']}" for name, cells in then.items() if cells not in now
    ]:
        warn(f"Manual labels were dropped, as no cluster has the same cells now: {listing(lost, 100)}.")


def _renamed(container: Container, key: str, result: Result, groups: Groups) -> dict[str, list[Any] | None]:
    """Return labels that the user renamed in `.obs` as manual ones, so that they are not lost."""
    given = (next(iter(shares), None) for shares in groups.shares(container.adata.obs[key]))
    return {
        name: _decision(label, result, None)
        for name, label in zip(groups.names, given, strict=True)
        if label and label != result.clusters.loc[name, "label"]
    }


def _decision(label: str, result: Result, reason: str | None) -> list[Any]:
    if not isinstance(label, str) or not label.strip() or not label.isprintable():
        raise ValueError(f"A label must be one line of text, not {label!r}.")
    term = resolver.resolve(label, None if result.params["tissue_is_column"] else result.params["tissue"])
    label = label_of(term) if term and ontology.current(label) else label.strip()
    return [label, term, term and ontology.name(term), np.nan, MANUAL, reason or "Set manually."]


def _apply(result: Result, decisions: Mapping[str, list[Any] | None], fingerprints: dict[str, str]) -> None:
    """Put manual decisions in the cluster table, and keep the rows that they replace."""
    table = result.clusters.astype(dict.fromkeys(_DECISION, object))
    replaced = {} if result.replaced is None else result.replaced.to_dict("index")
    for name, decision in decisions.items():
        automatic = replaced.pop(name, None) or table.loc[name, _DECISION].to_dict()
        table.loc[name, _DECISION] = decision or [automatic[column] for column in _DECISION]
        if decision:
            replaced[name] = automatic | {"cells": fingerprints[name]}
    table = table.astype({"confidence": float})
    result.clusters = table if result.params["labels"] else one_spelling(table)
    result.replaced = pd.DataFrame.from_dict(replaced, orient="index") if replaced else None


def _fingerprints(container: Container, groups: Groups) -> dict[str, str]:
    """Identify each cluster by the names of its cells, in any order."""
    totals = np.zeros(len(groups.names) + 1, np.uint64)
    np.add.at(
        totals, groups.codes, pd.util.hash_array(container.adata.obs_names.to_numpy(object), categorize=False)
    )
    return {
        name: f"{size}:{total:x}"
        for name, size, total in zip(groups.names, groups.sizes, totals, strict=False)
    }
