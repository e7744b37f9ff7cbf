"""Stored results as tables and as prose."""

import pandas as pd

from scllm.annotation.methods import methods_paragraph
from scllm.get._container import Data
from scllm.get._result import DEFAULT_KEY, locate, read


def annotations(data: Data, key: str = DEFAULT_KEY, *, mod: str | None = None) -> pd.DataFrame:
    """Return the cluster table.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    key
        The `key_added` of that run.
    mod
        The modality, if several hold `key`.

    Returns
    -------
    One row for each cluster, indexed by its name, with the columns `label`, `ontology_id`,
    `confidence`, `status`, `rationale`, `markers`, `n_cells`, `flags` and `ontology_name`.
    """
    return read(*locate(data, key, mod)).clusters


def candidates(data: Data, key: str = DEFAULT_KEY, *, mod: str | None = None) -> pd.DataFrame:
    """Return the labels that the atlas proposed for each cluster, its choice first.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    key
        The `key_added` of that run.
    mod
        The modality, if several hold `key`.

    Returns
    -------
    One row for each `cluster` and `label`, with its `ontology_id`, its `probability` and the
    markers in its `support`.
    """
    return read(*locate(data, key, mod)).candidates


def evidence(data: Data, key: str = DEFAULT_KEY, *, mod: str | None = None) -> pd.DataFrame:
    """Return each cluster's markers, best first, and what they say of its automatic label.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    key
        The `key_added` of that run.
    mod
        The modality, if several hold `key`.

    Returns
    -------
    One row for each `cluster` and `gene`, with the `fraction` of its cells and the `fraction_rest`
    of the others that express the gene, the atlas's `weight` of the gene for the label, and whether
    that `supports` the label.
    """
    return read(*locate(data, key, mod)).evidence


def methods(data: Data, key: str = DEFAULT_KEY, *, mod: str | None = None) -> str:
    """Return a methods paragraph, written from a run's recorded parameters.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated.
    key
        The `key_added` of that run.
    mod
        The modality, if several hold `key`.
    """
    result = read(*locate(data, key, mod))
    return methods_paragraph(result.params, result.clusters)
