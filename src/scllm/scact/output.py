"""Assemble a translation chunk by chunk, in memory or on disk."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from mudata import MuData

from scllm import __version__
from scllm._utils.files import StrPath, atomic
from scllm.scact.inputs import modality

RECORD_KEY = "scact"
RECORD_VERSION = 1
LATENT_KEY = "X_scact"


def check_room(shape: tuple[int, int], out: StrPath | None) -> None:
    """Fail now, not after training, if the result will have nowhere to go."""
    if out is None:
        _allocate(shape)
    elif Path(out).suffix != ".h5ad":
        raise ValueError(f"`out` must be the name of an .h5ad file, not {str(out)!r}.")
    elif Path(out).exists():
        raise FileExistsError(f"{out} exists. Delete it, or choose another name.")
    elif not Path(out).parent.is_dir():
        raise FileNotFoundError(f"Cannot write {out}: the folder {Path(out).parent} does not exist.")


def _allocate(shape: tuple[int, int]) -> np.ndarray:
    try:
        return np.empty(shape, np.float32)
    except MemoryError:
        raise MemoryError(
            f"{shape[0]:,} cells × {shape[1]:,} genes take {shape[0] * shape[1] * 4 / 2**30:,.0f} GiB. "
            "Choose `genes=`, or write the translation to disk with `out=`."
        ) from None


def frame(data: ad.AnnData | MuData, atac: str, var: pd.DataFrame, record: dict[str, Any]) -> ad.AnnData:
    """Return a translation without values: the ATAC cells' annotations, embeddings and colours."""
    cells = modality(data, atac)
    obsm = {key: value.copy() for key, value in cells.obsm.items()}
    # A joint embedding, such as the UMAP of muon's WNN graph, is kept on the parent.
    if data.obs_names.is_unique and ((rows := data.obs_names.get_indexer(cells.obs_names)) >= 0).all():
        joint = [key for key in data.obsm if key.startswith("X_") and key not in obsm]
        obsm |= {key: data.obsm[key][rows] for key in joint if isinstance(data.obsm[key], np.ndarray)}
    uns = {key: value for key, value in cells.uns.items() if key.endswith("_colors")}
    uns[RECORD_KEY] = {"format_version": RECORD_VERSION, "scllm_version": __version__, **record}
    return ad.AnnData(obs=cells.obs.copy(), var=var.copy(), obsm=obsm, uns=deepcopy(uns))


def fill(result: ad.AnnData, blocks: Iterable[np.ndarray], out: StrPath | None) -> ad.AnnData:
    """Set `.X` from blocks of rows. With `out`, write it there and return the file, backed."""
    if out is None:
        result.X = _pour(blocks, _allocate(result.shape))
        return result
    with atomic(out) as draft, ad.settings.override(allow_write_nullable_strings=True):
        result.write_h5ad(draft)
        with h5py.File(draft, "r+") as file:
            values = _pour(blocks, file.create_dataset("X", result.shape, np.float32))
            values.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    return ad.read_h5ad(out, backed="r")


def _pour(blocks: Iterable[np.ndarray], target: Any) -> Any:
    start = 0
    for block in blocks:
        target[start : start + len(block)] = block
        start += len(block)
    return target
