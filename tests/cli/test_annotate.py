"""The command."""

from pathlib import Path

import anndata
import mudata
import openpyxl
import pandas as pd
import pytest
from helpers import annotated, assert_same_table, assert_types
from loopback import error
from scipy import sparse

import scllm
from scllm.cli import main
from scllm.cli._files import read_container

COLUMNS = ["cluster", "label", "ontology_id", "confidence", "status", "rationale", "markers", "n_cells"]


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.csv").write_text("cluster,genes\nb,CD79A MS4A1\nt,CD3D CD3E\n")


def run(line):
    return main(line.split())


def test_demo(tmp_path, capsys):
    assert run("demo") == 0
    assert "natural killer cell" in capsys.readouterr().out
    assert (tmp_path / "scllm_demo.png").read_bytes().startswith(b"\x89PNG")


def test_marker_table(shared, tmp_path):
    assert (
        run(f"annotate {shared}/marker-tables/seurat_pbmc3k.csv --tissue PBMC --out t.tsv --report r.html")
        == 0
    )
    table = pd.read_csv("t.tsv", sep="\t")
    assert table.columns[:8].to_list() == COLUMNS
    assert table.loc[3, "label"] == "B cell"
    assert "CL:0000236" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("a.h5ad", "b.h5ad"),
        ("a.zarr", "b.zarr"),
        ("a.h5ad", "b.zarr"),
        ("a.zarr", "b.h5ad"),
        ("a.h5mu", "b.h5mu"),
        ("mu.zarr", "mu2.zarr"),
        ("mu.zarr", "b.h5mu"),
        ("a.h5ad", "a.h5ad"),
        ("a.zarr", "a.zarr"),
    ],
)
def test_objects(pbmc, source, out):
    pbmc.raw = pbmc
    pbmc = pbmc[:, :500].copy()
    pbmc.layers["dense"], pbmc.obsp["graph"] = pbmc.X.toarray(), sparse.eye(pbmc.n_obs, format="csr")
    pbmc.uns |= {"llm_celltype_colors": ["red"], "mine": {"a": 1}}
    expected = annotated(pbmc.copy())
    is_mudata = "mu" in source
    other = anndata.AnnData(pbmc.X[:, :2], pbmc.obs[[]], pd.DataFrame(index=["a", "b"]))[::-2].copy()
    getattr(mudata.MuData({"z": other, "rna": pbmc}) if is_mudata else pbmc, f"write_{source[-4:]}")(source)
    assert run(f"annotate {source} --tissue PBMC --out {out} --overwrite --report r.html") == 0
    data = read_container(Path(out))
    assert_same_table(scllm.get.annotations(data), expected)
    adata = data["rna"] if is_mudata else data
    assert set(adata.uns) == {"mine", "llm_celltype"}
    assert (adata.raw.X != pbmc.raw.X).nnz == (adata.obsp["graph"] != pbmc.obsp["graph"]).nnz == 0
    assert (adata.layers["dense"] == pbmc.layers["dense"]).all()
    if is_mudata:
        assert (
            data.obs.loc[adata.obs_names, "rna:llm_celltype"].to_list() == adata.obs["llm_celltype"].to_list()
        )


def test_an_object_to_a_table_without_loading_its_matrix(shared, monkeypatch):
    monkeypatch.setattr(anndata, "read_h5ad", None)
    assert run(f"annotate {shared}/cells/pbmc3k.h5ad --groupby cell_type --out t.csv") == 0
    assert_types(pd.read_csv("t.csv"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("annotate absent.csv --out o.csv", "absent.csv does not exist"),
        ("annotate m.csv", "--out"),
        ("annotate m.csv --out m.csv", "--overwrite"),
        ("annotate m.csv --out link.csv", "--overwrite"),
        ("annotate m.csv --out o.csv --report m.csv", "--overwrite"),
        ("annotate m.csv --out o.h5ad", "must end in"),
        ("annotate m.csv --out absent/o.csv", "folder absent"),
        ("annotate m.csv --out o.csv --llm gpt-4o", "OPENAI_API_KEY"),
        ("annotate m.csv --out o.csv --strategy cot", "needs an LLM"),
        ("annotate m.csv --out o.csv --llm x --api-key-env sk-typed-here", "Give its name"),
        ("annotate bad.h5ad --out o.csv", "bad.h5ad cannot be read"),
        ("bench soar --data m.csv", "needs rows with markers"),
    ],
)
def test_errors_are_one_line_and_write_nothing(tmp_path, capsys, line, cause):
    (tmp_path / "link.csv").symlink_to("m.csv")
    (tmp_path / "bad.h5ad").write_text("not HDF5")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert "sk-typed" not in message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def half(self, path, **options):
        path.write_text("half")
        raise OSError("No space left on device")

    (tmp_path / "o.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", half)
    assert run("annotate m.csv --out o.csv") == 1
    assert {path.name: path.read_text()[:3] for path in tmp_path.iterdir()} == {
        "m.csv": "clu",
        "o.csv": "old",
    }


def test_no_cell_becomes_a_formula(tmp_path, server):
    (tmp_path / "m.csv").write_text("cluster,gene\n=1+1,CD3D\n-1,CD3E\n")
    server.reply = lambda call: "Reasoning: @SUM(A1)\nLabel: T cell"
    for out in ("o.csv", "o.xlsx"):
        assert run(f"annotate m.csv --llm m --base-url {server.url} --out {out}") == 0
    assert pd.read_csv("o.csv")[["cluster", "rationale"]].to_numpy().tolist() == [
        ["'=1+1", "'@SUM(A1)"],
        ["-1", "'@SUM(A1)"],
    ]
    cell = openpyxl.load_workbook("o.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_key_by_variable_and_a_partial_result(server, monkeypatch, capsys):
    monkeypatch.setenv("MINE", "a-long-secret")
    server.reply = lambda call: "T cell" if "CD3D" in call.prompt else error(400)
    assert run(f"annotate m.csv --llm org/model --base-url {server.url} --api-key-env MINE --out o.csv") == 3
    assert server.calls[0].headers["authorization"] == "Bearer a-long-secret"
    assert pd.read_csv("o.csv")["status"].to_list() == ["failed", "ok"]
    assert "scllm: warning: Requests failed" in capsys.readouterr().err


def test_dry_run(capsys):
    assert run("annotate m.csv --llm gpt-4o --dry-run") == 0
    printed = capsys.readouterr().out
    assert "CD79A, MS4A1" in printed
    assert "2 requests" in printed


@pytest.mark.xdist_group("wordnet")
def test_bench_soar(shared, capsys):
    assert run(f"bench soar --data {shared}/soar --limit 20 --out s.csv --items i.xlsx") == 0
    assert "published" in capsys.readouterr().out
    assert pd.read_csv("s.csv").loc[0, "n"] == len(pd.read_excel("i.xlsx")) == 20
