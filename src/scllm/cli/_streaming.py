"""Annotate a file without loading its matrices: read around them, then patch a copy."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py
import mudata
import zarr
from anndata.io import read_elem, sparse_dataset, write_elem

from scllm._utils.files import atomic
from scllm.cli._files import is_zarr, read_container
from scllm.get._container import align
from scllm.get._result import result_columns


@contextmanager
def _store(path: Path, mode: Any) -> Iterator[Any]:
    if path.is_dir():
        yield zarr.open_group(path, mode=mode, use_consolidated=False)
    else:
        with h5py.File(path, mode) as file:
            yield file


def can_stream(path: Path) -> bool:
    """Tell whether a file is in the layout that anndata has written since 0.8."""
    if not (is_zarr(path) or h5py.is_hdf5(path)):
        return False
    with _store(path, "r") as store:
        return "encoding-type" in store.attrs


@contextmanager
def opened(path: Path, *, stream: bool) -> Iterator[Any]:
    """Yield the AnnData or MuData in a file; if `stream`, with its matrices left on disk."""
    if not stream:
        yield read_container(path)
        return
    with _store(path, "r") as store:
        if "mod" not in store:
            yield _lazy(store)
            return
        data = mudata.MuData({name: _lazy(store["mod"][name]) for name in store["mod"]})
        cells = read_elem(store["obs"])
        data.obs = cells if cells.index.equals(data.obs_names) else cells.reindex(data.obs_names)
        for name in {"X_umap"} & set(store.get("obsm", ())):
            data.obsm[name] = read_elem(store["obsm"][name])[cells.index.get_indexer_for(data.obs_names)]
        yield data


def _lazy(group: Any) -> anndata.AnnData:
    def matrix(element: Any) -> Any:
        return element if element is None or hasattr(element, "shape") else sparse_dataset(element)

    raw = group.get("raw", {})
    return anndata.AnnData(
        matrix(group.get("X")),
        layers={name: matrix(group["layers"][name]) for name in group.get("layers", ())},
        raw=None
        if hasattr(raw, "shape") or "X" not in raw
        else {"X": matrix(raw["X"]), "var": read_elem(raw["var"])},
        **{name: read_elem(group[name]) for name in ("obs", "var", "uns", "obsm") if name in group},
    )


def write_patched(data: Any, mod: str | None, key: str, source: Path, out: Path) -> None:
    """Copy a file, and give the copy the `.obs` and the result that `data` now has."""
    with atomic(out) as draft:
        if source.is_dir():
            shutil.copytree(source, draft, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, draft)
        with _store(draft, "r+") as store, anndata.settings.override(allow_write_nullable_strings=True):
            adata, group = (data, store) if mod is None else (data.mod[mod], store["mod"][mod])
            write_elem(group, "obs", adata.obs)
            if "uns" not in group:
                write_elem(group, "uns", {})
            write_elem(group["uns"], key, adata.uns[key])
            for name in set(group["uns"]) - set(adata.uns):
                del group["uns"][name]
            if mod is not None:
                _patch_parent(store, data, [f"{mod}:{name}" for name in result_columns(adata.uns[key], key)])
        if draft.is_dir():
            zarr.consolidate_metadata(draft)


def _patch_parent(store: Any, data: Any, columns: list[str]) -> None:
    cells = read_elem(store["obs"])
    write_elem(store, "obs", cells.assign(**{name: align(data.obs[name], cells.index) for name in columns}))
    for name in {f"{column}_colors" for column in columns} & set(store.get("uns", ())):
        del store["uns"][name]
