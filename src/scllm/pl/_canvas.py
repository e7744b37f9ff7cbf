"""Figures that grow with their content, and text that is drawn as it is written."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.transforms import ScaledTranslation, Transform, offset_copy

MAX_ROWS = 150
INK, MUTED, RULE, ACCENT = "#1f2933", "#616e7c", "#e4e7eb", "#0072b2"
TEXT: dict[str, Any] = {"fontsize": 9, "color": INK, "parse_math": False, "usetex": False}
SMALL: dict[str, Any] = TEXT | {"fontsize": 8}
_MARGIN = 0.1


class Canvas:
    """The user's Axes, or new ones of a given size in inches."""

    def __init__(self, ax: Axes | None, width: float, height: float) -> None:
        self._figure = None
        if ax is None:
            self._figure = plt.figure(figsize=(width, height), layout="none")
            ax = self._figure.add_axes((0, 0, 1, 1))
        self.ax = ax
        ax.grid(False)
        ax.set_axisbelow(True)
        ax.spines[:].set_color(MUTED)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=TEXT["fontsize"], color=MUTED, labelcolor=INK)

    def inches(self) -> np.ndarray:
        """Return the width and height of the Axes, once the figure has made room for their labels."""
        figure = self.ax.figure.figure
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        return np.divide(self.ax.bbox.size, figure.dpi)

    def corner(self, x: float, y: float) -> Transform:
        """Return coordinates in inches from a point of the Axes."""
        return self.ax.figure.dpi_scale_trans + ScaledTranslation(x, y, self.ax.transAxes)  # type: ignore[arg-type]

    def shifted(self, transform: Transform, x: float = 0, y: float = 0) -> Transform:
        """Move coordinates by some points."""
        return offset_copy(transform, self.ax.figure, x, y, units="points")  # type: ignore[arg-type]

    def rows(self, names: Sequence[str], colours: Sequence[str] | None = None) -> None:
        """Name the rows from the top down, each with a swatch if there are colours."""
        ax, positions = self.ax, np.arange(len(names))
        ax.set_yticks(positions, [shorten(name, 72) for name in names], **TEXT)
        ax.tick_params(axis="y", length=0, pad=6 if colours is None else 16)
        if colours is not None:
            beside = self.shifted(ax.get_yaxis_transform(), x=-8)
            ax.scatter(
                0 * positions, positions, 49, colours, marker="s", lw=0, transform=beside, clip_on=False
            )
        ax.set_ylim(len(names) - 0.5, -0.5)

    def colour_bar(self, values: ScalarMappable, title: str, **options: Any) -> None:
        """Put a colour bar of a fixed size to the right of the top."""
        bar = self.ax.inset_axes((0.25, -0.5, 1.1, 0.12), transform=self.corner(1, 1))
        bar.grid(False)
        self.ax.figure.colorbar(values, cax=bar, orientation="horizontal", **options)
        bar.tick_params(labelsize=SMALL["fontsize"], color=MUTED, labelcolor=INK)
        bar.set_title(title, loc="left", **SMALL)

    def legend(self, handles: Iterable[Any], drop: float = 0, **options: Any) -> None:
        """Put a legend to the right, some inches below the top."""
        legend = self.ax.legend(
            handles=list(handles),
            loc="upper left",
            bbox_to_anchor=(0.2, -drop),
            bbox_transform=self.corner(1, 1),
            borderaxespad=0,
            handlelength=2,
            handletextpad=0.8,
            frameon=False,
            alignment="left",
            fontsize=SMALL["fontsize"],
            **options,
        )
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**SMALL)

    def finish(self, show: bool | None) -> Axes:
        """Make room around new Axes for all that was drawn, so that no label is cut off."""
        if figure := self._figure:
            inner, outer = figure.get_size_inches(), figure.get_tightbbox()
            # Text is a few percent wider at some resolutions.
            outer = outer.padded(*(_MARGIN + 0.04 * (outer.size - inner)))
            figure.set_size_inches(*outer.size)
            self.ax.set_position((*(-outer.p0 / outer.size), *(inner / outer.size)))
        if show or (show is None and figure and sc.settings.autoshow):
            plt.show()
        return self.ax


def shorten(text: str, length: int = 48) -> str:
    """Make one line of a text. A long one loses its middle, since related names differ at their ends."""
    text = " ".join(text.split())
    tail = length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def check_size(n: int, what: str, advice: str) -> None:
    """Refuse a plot that nobody could read."""
    if n > MAX_ROWS:
        raise ValueError(f"{n:,} {what} are too many for one plot; the limit is {MAX_ROWS}. {advice}")
