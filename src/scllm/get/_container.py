"""One view of an AnnData, or of a MuData and one of its modalities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from scllm._utils.errors import listing
from scllm.markers.groups import Groups, read_groups

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData

Data: TypeAlias = "AnnData | MuData"

_RNA_NAMES = ("rna", "gex", "gene expression", "rna_translated")


def is_mudata(data: object) -> bool:
    """Tell the two containers apart, and reject anything else."""
    if not (hasattr(data, "obs") and hasattr(data, "uns")):
        raise TypeError(
            f"Expected an AnnData or MuData, not {type(data).__name__}. "
            "For marker lists and tables, use `scllm.tl.annotate_markers`."
        )
    return hasattr(data, "mod")


@dataclass(frozen=True)
class Container:
    """The object that the user passed, and the modality to work on if it is a MuData."""

    data: Any
    mod: str | None

    @classmethod
    def of(cls, data: Data, mod: str | None = None) -> "Container":
        """Choose the named modality, or else the RNA."""
        if not is_mudata(data):
            if mod is not None:
                raise ValueError(f"`mod={mod!r}` needs a MuData, but this is an AnnData.")
            return cls(data, None)
        names = list(data.mod)
        if mod is None:
            likely = [name for rna in _RNA_NAMES for name in names if name.lower() == rna]
            mod = next(iter(likely), names[0] if len(names) == 1 else None)
        if mod not in names:
            problem = f"There is no modality {mod!r}" if mod else "No modality is named 'rna'"
            raise ValueError(f"{problem}. Pass one of {listing(names)} as `mod`.")
        return cls(data, mod)

    @property
    def adata(self) -> "AnnData":
        """The AnnData that holds the genes and gets the results."""
        return self.data if self.mod is None else self.data.mod[self.mod]

    def _sources(self) -> dict[str, tuple[pd.DataFrame, str]]:
        """Return where each column is. As in muon, a bare name is the parent's before the modality's."""
        sources = {name: (self.adata.obs, name) for name in self.adata.obs}
        if self.mod is not None:
            sources |= {name: (self.data.obs, name) for name in self.data.obs}
            # The parent's copies of these columns may be out of date.
            sources |= {f"{m}:{name}": (a.obs, name) for m, a in self.data.mod.items() for name in a.obs}
        return sources

    def column(self, name: object) -> pd.Series | None:
        """Return a column for the modality's cells, if there is one of that name."""
        obs, own_name = self._sources().get(name, (None, "")) if isinstance(name, str) else (None, "")
        return None if obs is None else align(obs[own_name], self.adata.obs_names)

    def groups(self, groupby: str, *, argument: str = "groupby", at_least: int = 2) -> Groups:
        """Return the clusters in a column."""
        return read_groups(groupby, self.column, self._sources(), argument=argument, at_least=at_least)

    def writable(self, *, copy: bool) -> "Container":
        """Return a container to write to: a copy, or this one, which then stops being a view."""
        if copy:
            backed = self.mod is None and self.data.isbacked
            return Container(self.data.to_memory(copy=True) if backed else self.data.copy(), self.mod)
        for view in (self.data, self.adata):
            if view.is_view:
                view.obs = view.obs.copy()
        return self

    def check_writable(self, *, copy: bool) -> None:
        """Raise now what `writable` would raise after the work is done."""
        if self.mod is not None and self.data.isbacked and (copy or self.data.is_view):
            raise ValueError("A backed MuData cannot be copied. Use `copy=False` on the whole object.")
        if self.data.isbacked and self.data.is_view and not copy:
            raise ValueError(
                "A view of a backed file cannot hold results. Use `copy=True` or `.to_memory()`."
            )
        if self.mod is not None:
            align(pd.Series(0, self.adata.obs_names), self.data.obs_names)

    def set_columns(self, columns: dict[str, Any]) -> None:
        """Write columns to the modality and its parent."""
        for name, values in columns.items():
            _set_column(self.adata, name, values)
            if self.mod is not None:
                _set_column(self.data, f"{self.mod}:{name}", align(self.adata.obs[name], self.data.obs_names))


def _set_column(data: Any, name: str, values: Any) -> None:
    def categories(column: Any) -> list[Any]:
        return list(getattr(getattr(column, "dtype", None), "categories", ()))

    # Colours go by position, so they are stale once the categories change.
    if categories(data.obs.get(name)) != categories(values):
        data.uns.pop(f"{name}_colors", None)
    data.obs[name] = values


def align(column: pd.Series, cells: pd.Index) -> pd.Series:
    """Order a column by other cell names."""
    if column.index.equals(cells):
        return column
    if not column.index.is_unique:
        raise ValueError("Cells cannot be matched across modalities. Call `.obs_names_make_unique()` first.")
    return column.reindex(cells)
