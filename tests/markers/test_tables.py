"""Marker tables as people save them."""

import gzip
import warnings
from datetime import datetime

import pandas as pd
import pytest
import scanpy as sc
from helpers import B_CELL, DENDRITIC, MARKERS, MONOCYTE, NK_CELL, PLATELET, T_CELL, assert_types
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import scllm
from scllm.tl import annotate_markers

B, T, NK, MONO, DC = B_CELL, T_CELL, NK_CELL, MONOCYTE, DENDRITIC
EXPECTED = {name: ", ".join(genes) for name, genes in MARKERS.items()}
SEURAT = pd.DataFrame(
    [
        *(
            (10.0 ** (i - 30), 2.5 - i / 4, 0.9, 0.1, c, g)
            for c, genes in MARKERS.items()
            for i, g in enumerate(genes)
        ),
        (1e-90, -3.5, 0.1, 0.9, "t", "LYZ"),
    ],
    columns=["p_val", "avg_log2FC", "pct.1", "pct.2", "cluster", "gene"],
)


def markers_in(source):
    return annotate_markers(source)["markers"].to_dict()


@pytest.mark.parametrize(
    ("file", "types"),
    [
        ("seurat_pbmc3k.csv", [T, T, MONO, B, T, MONO, NK, DC, PLATELET]),
        ("scanpy_wide_pbmc3k.csv", [T, MONO, B, T, NK, MONO, DC, PLATELET]),
        ("scanpy_renamed_pbmc3k.csv", [T, T, B, MONO, NK, MONO, DC, PLATELET]),
        ("cellranger_v1_pbmc3k.csv.gz", [MONO, T, NK, PLATELET, B]),
        ("seurat_t_nk_named_clusters.csv", [T, NK]),
        ("seurat_subclusters_numeric.csv", [T, T, T, "CL:0000066", NK, "CL:0000125"]),
    ],
)
def test_real_tables(shared, file, types):
    path = shared / "marker-tables" / file
    table = annotate_markers(path)
    # The third of the T and NK clusters has only rare, unrelated genes.
    assert_types(table.query("status == 'ok'"), types)
    assert annotate_markers(pd.read_csv(path)).equals(table)


def loupe(words):
    genes = [gene for genes in MARKERS.values() for gene in genes]
    columns = {"FeatureID": [f"ENSG{i:011}" for i in range(15)], "FeatureName": genes}
    for name, own in MARKERS.items():
        change = [5.0 - own.index(gene) if gene in own else -1.0 for gene in genes]
        columns |= {f"{name} {word}": values for word, values in zip(words, (1.0, change, 0.0), strict=True)}
    return pd.DataFrame(columns).to_csv(index=False)


CSV = SEURAT.to_csv(index=False)
TEXTS = {
    "seurat": CSV,
    "old seurat": SEURAT.rename(columns={"avg_log2FC": "avg_logFC"}).to_csv(),
    "row names only": SEURAT.set_index("gene").rename_axis(None).to_csv(),
    "write.table": SEURAT.to_csv(sep=" ", index_label=False),
    "tabs": SEURAT.to_csv(sep="\t", index=False),
    "semicolons and decimal commas": SEURAT.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": SEURAT.to_csv(decimal=",", index=False),
    "title": f"Table S2, markers; all\n\n{CSV}\nSource: our analysis\n",
    "empty rows": CSV.replace("\n", "\r\n,,,,,\r\n"),
    "capital headings": SEURAT.rename(columns=str.upper).to_csv(index=False),
    "small letters": CSV.lower(),
    "a missing number": CSV.replace(",2.5,", ",NA,", 1),
    "padded": CSV.replace(",", " , "),
    "reordered": SEURAT.iloc[::-1, ::-1].to_csv(index=False),
    "merged cells": SEURAT[:-1]
    .assign(cluster=lambda t: t["cluster"].mask(t["cluster"].duplicated()))
    .to_csv(),
    "loupe": loupe(["Average", "Log2 Fold Change", "P-Value"]),
    "cell ranger": loupe(["Mean Counts", "Log2 fold change", "Adjusted p value"]),
    "a list in a cell": pd.Series(EXPECTED, name="markers").rename_axis("cluster").to_csv(),
    "a list in a cell, no header": pd.Series(EXPECTED).to_csv(header=False, sep="\t"),
    "a list in a row": "\n".join(f"{name}, {genes}" for name, genes in EXPECTED.items()),
    "a list in a headed row": pd.DataFrame(MARKERS).T.add_prefix("gene").to_csv(index_label="cluster"),
    "a list in a column": pd.DataFrame(MARKERS).to_csv(index=False),
    "a list in a numbered column": "My markers\n" + pd.DataFrame(MARKERS).to_csv(),
}


@pytest.mark.parametrize("layout", TEXTS)
def test_layouts(tmp_path, layout):
    (tmp_path / "m.csv").write_text(TEXTS[layout], newline="")
    assert markers_in(tmp_path / "m.csv") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_gzip(tmp_path, encoding):
    (tmp_path / "m.txt.gz").write_bytes(gzip.compress(CSV.replace(",nk,", ",naïve,").encode(encoding)))
    assert list(markers_in(tmp_path / "m.txt.gz")) == ["b", "t", "naïve"]


def test_workbooks(tmp_path):
    SEURAT.to_excel(tmp_path / "one.xlsx", startrow=2, startcol=1, index=False)
    with pd.ExcelWriter(tmp_path / "many.xlsx") as writer:
        pd.DataFrame([["Supplementary table 2"]]).to_excel(writer, sheet_name="About")
        for name, part in SEURAT.groupby("cluster"):
            part.drop(columns="cluster").to_excel(writer, sheet_name=name, index=False)
    assert markers_in(tmp_path / "one.xlsx") == markers_in(tmp_path / "many.xlsx") == EXPECTED


def test_scanpys_own_tables():
    adata = sc.datasets.pbmc68k_reduced()
    sc.tl.rank_genes_groups(adata, "louvain", method="t-test", n_genes=60)
    result = adata.uns["rank_genes_groups"]
    keys = ["names", "scores", "pvals", "logfoldchanges"]
    wide = pd.DataFrame({f"{g}_{key}": result[key][g] for g in result["names"].dtype.names for key in keys})
    tables = [sc.get.rank_genes_groups_df(adata, None), wide, pd.DataFrame(result["names"])]
    assert len({str(annotate_markers(table, n_genes=10)["markers"].to_dict()) for table in tables}) == 1


@pytest.mark.parametrize(
    "date", ["7-Sep", "Sep-07", "07. Sep", "07.09.2024", "9/7/2024", "45542", datetime(2024, 9, 7)]
)
def test_genes_that_became_dates(tmp_path, date):
    pd.DataFrame({"cluster": "NA", "gene": ["CD3D", date, "1-Mar"]}).to_excel(
        tmp_path / "m.xlsx", index=False
    )
    assert markers_in(tmp_path / "m.xlsx") == {"NA": "CD3D, SEPTIN7, MARCHF1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "no clusters and genes"),
        ("cluster,gene\n", "0 clusters"),
        ("cluster,p_val\n0,0.1\n", "no column of genes"),
        ("cluster,gene,p_val\n0,CD3D,low\n", "'p_val' should hold numbers, but has 'low'"),
        ("cluster,gene\n0,CD3D\n0,CD3E\n,CD2\n", "'CD2' has no cluster"),
        ("cluster,gene\n0,3/9/2024\n", "MARCH9 or SEPT3"),
        (
            SEURAT.rename(columns={"cluster": "x"}).assign(gene="CD3D").to_csv(),
            "no column names their clusters",
        ),
        ("0_n,0_s,1_s\nCD3D,1,2\n", "cluster '1' has no genes"),
        ("CD3D,CD3E\nCD79A,MS4A1\n", "names no clusters"),
        ("\0\1\2", "not a text table"),
    ],
)
def test_errors_name_the_cause(tmp_path, text, cause):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        annotate_markers(tmp_path / "m.csv")


@pytest.mark.parametrize("name", ["m.xlsx", "m.csv.gz"])
def test_files_that_are_not_what_they_say(tmp_path, name):
    (tmp_path / name).write_text(CSV)
    with pytest.raises(ValueError, match="damaged"):
        annotate_markers(tmp_path / name)


def test_files_past_the_limit_are_refused(tmp_path):
    with (tmp_path / "m.csv").open("wb") as file:
        file.truncate(2**34)
    (tmp_path / "m.csv.gz").write_bytes(gzip.compress(b"a" * 2**24) * 1024)
    for name in ("m.csv", "m.csv.gz"):
        with pytest.raises(ValueError, match="more than 256 MiB"):
            annotate_markers(tmp_path / name)


PIECES = [
    "cluster",
    "gene",
    "p_val",
    "avg_logFC",
    "0_n",
    "0_s",
    "CD3D",
    "MS4A1",
    "0",
    "1,5",
    "NA",
    "",
    '"',
    "1-Mar",
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=5), max_size=6),
    st.sampled_from(",;\t"),
)
def test_any_text_gives_a_table_or_a_message(tmp_path, rows, separator):
    (tmp_path / "m.csv").write_text("\n".join(map(separator.join, rows)), encoding="utf-8")
    try:
        with warnings.catch_warnings(action="ignore", category=scllm.ScllmWarning):
            table = annotate_markers(tmp_path / "m.csv")
    except ValueError as error:
        assert "m.csv" in str(error)
    else:
        assert table.index.is_unique
