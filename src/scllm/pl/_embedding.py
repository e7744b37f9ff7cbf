"""An embedding of the cells, reduced to a small drawing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scllm._utils.errors import listing
from scllm.get._container import Container, align
from scllm.pl._canvas import shorten
from scllm.pl._labels import NO_COLOUR, Labelled

SIZE = 1000
_BASES = {"umap": "UMAP", "tsne": "t-SNE", "draw_graph_fa": "Force-directed graph", "pca": "PCA"}
_MARGIN = 40
_MIN_PER_CLUSTER = 50
_MAX_NAMED = 100


@dataclass(frozen=True)
class Cloud:
    """One cluster's points."""

    row: int | None
    """The cluster's position in the table; `None` for the cells that are in no cluster."""
    colour: str
    path: str
    name: str = ""
    place: list[int] | None = None
    """Where its name goes, if there is room."""


@dataclass(frozen=True)
class Drawing:
    """A sample of the cells, as SVG paths in a square of `SIZE`."""

    title: str
    clouds: list[Cloud]
    n_points: int
    font_size: int

    @property
    def point_size(self) -> float:
        """A diameter that shrinks with the number of points."""
        return round(float(np.clip(420 / self.n_points**0.5, 3.5, 14)), 1)


def draw(labelled: Labelled, basis: str | None, max_cells: int) -> Drawing | None:
    """Draw the named embedding, or else the first usual one, if there is any."""
    if (found := _find(labelled.container, basis, labelled.result.params["groupby"])) is None:
        return None
    basis, places = found
    placed = np.flatnonzero(np.isfinite(places).all(1))
    cells = placed[_sample(labelled.groups.codes[placed], max_cells)]
    places, codes = places[cells], labelled.groups.codes[cells]
    places = (places - (places.min(0) + places.max(0)) / 2) / (np.ptp(places, axis=0).max() or 1)
    points = np.rint(SIZE / 2 + places * [1, -1] * (SIZE - 2 * _MARGIN)).astype(int)
    names, colours = labelled.groups.names, labelled.table["colour"].to_list()
    font_size = 28 if len(names) <= 30 else 22
    clouds: list[Cloud] = []
    taken: list[np.ndarray] = []
    # Small clusters are drawn last, so that they stay visible, and large ones are named first.
    for code, members in sorted(pd.Series(codes).groupby(codes).indices.items(), key=lambda c: -len(c[1])):
        path = "".join(f"M{x} {y}h0" for x, y in points[members].tolist())
        if code == len(names):
            clouds.insert(0, Cloud(None, NO_COLOUR, path))
        else:
            name = shorten(names[code], 16)
            place = _place(points[members], font_size * np.array([0.7 * len(name) + 0.2, 1]), taken)
            clouds.append(Cloud(int(code), colours[code], path, name, place))
    return Drawing(_BASES.get(basis, basis), clouds, len(cells), font_size)


def _place(points: np.ndarray, size: np.ndarray, taken: list[np.ndarray]) -> list[int] | None:
    """Claim room for a name at a cluster's centre, or beside it if it would hide the cluster."""
    distances = np.abs(points - np.median(points, 0)).sum(1)
    centre = points[distances.argmin()] - [0, size[1] * (np.median(distances) < size[1] / 2)]
    centre = np.clip(centre, size / 2, SIZE - size / 2)
    others = np.reshape(taken, (-1, 2, 2))
    if len(taken) >= _MAX_NAMED or (2 * np.abs(others[:, 0] - centre) < others[:, 1] + size).all(1).any():
        return None
    taken.append(np.array([centre, size]))
    return centre.astype(int).tolist()


def _find(container: Container, basis: str | None, groupby: str) -> tuple[str, np.ndarray] | None:
    """Look in the modality that was clustered, the annotated one, their parent, and then the others."""
    modalities = getattr(container.data, "mod", {})
    clustered = modalities.get(groupby.partition(":")[0], container.adata)
    holders = [clustered, container.adata, container.data, *modalities.values()]
    for name in _BASES if basis is None else [basis.removeprefix("X_")]:
        for holder in holders:
            stored = holder.obsm.get(f"X_{name}", holder.obsm.get(name))
            if np.ndim(stored) == 2 and stored.shape[1] >= 2:
                axes = (pd.Series(axis, holder.obs_names, float) for axis in np.asarray(stored)[:, :2].T)
                places = np.column_stack([align(axis, container.adata.obs_names) for axis in axes])
                if np.isfinite(places).all(1).any():
                    return name, places
    if basis is not None:
        stored = dict.fromkeys(name for holder in holders for name in holder.obsm if name not in modalities)
        raise ValueError(f"There is no embedding {basis!r} of these cells. `.obsm` has: {listing(stored)}.")
    return None


def _sample(codes: np.ndarray, n: int) -> np.ndarray:
    """Choose `n` cells at random, but some from every cluster first."""
    order = np.random.default_rng(0).permutation(len(codes))
    rank = pd.Series(order).groupby(codes[order]).cumcount().to_numpy()
    floor = min(_MIN_PER_CLUSTER, max(1, n // (2 * len(np.unique(codes)))))
    return order[np.argsort(rank >= floor, kind="stable")[:n]]
