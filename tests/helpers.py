"""Shared by the tests of annotation."""

import anndata
import mudata
import pandas as pd

import scllm
from scllm.knowledge import ontology

T_CELL, B_CELL, NK_CELL, MONOCYTE, DENDRITIC, PLATELET = (
    f"CL:0000{number}" for number in ("084", "236", "623", "576", "451", "233")
)
# By the clusters of the `pbmc` fixture.
PBMC_TYPES = [B_CELL, T_CELL, MONOCYTE, DENDRITIC, MONOCYTE, T_CELL, NK_CELL, T_CELL, PLATELET]

MARKERS = {
    "b": ["CD79A", "MS4A1", "CD79B", "CD19", "BANK1"],
    "t": ["CD3D", "CD3E", "TRAC", "CD2", "CD3G"],
    "nk": ["GNLY", "NKG7", "KLRF1", "KLRD1", "NCAM1"],
}
ONE = {"t": MARKERS["t"]}


def by_markers(prompt):
    """Answer as a competent model would for `MARKERS`."""
    return "B cell" if "CD79A" in prompt else "NK cell" if "GNLY" in prompt else "T cell"


def annotated(data, groupby="leiden", **options):
    """Annotate in place, and return the cluster table."""
    scllm.tl.annotate(data, groupby, **{"tissue": "PBMC", **options})
    return scllm.get.annotations(data, options.get("key_added", "llm_celltype"))


def assert_types(table, expected=PBMC_TYPES):
    pairs = zip(table["label"], table["ontology_id"], expected, strict=True)
    assert [label for label, term, broad in pairs if not ontology.is_a(term, broad)] == []


def saved_and_loaded(data, folder, suffix):
    path = folder / f"saved.{suffix}"
    getattr(data, f"write_{suffix}")(path)
    return getattr(mudata if isinstance(data, mudata.MuData) else anndata, f"read_{suffix}")(path)


def assert_same_table(left, right):
    pd.testing.assert_frame_equal(left, right, check_dtype=False, check_index_type=False)


def own_warnings(caught):
    """Return scllm's own warnings. A collected socket of an earlier test may have warned too."""
    return [str(warning.message) for warning in caught if warning.category is scllm.ScllmWarning]
