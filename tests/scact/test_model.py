"""A trained model: other peaks, saving and loading, perturbation."""

import json
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scllm

torch = pytest.importorskip("torch")
pytest.importorskip("lightning")


def renamed(atac, pattern, shift=0):
    bounds = atac.var_names.str.extract(r"chr(\d):(\d+)-(\d+)").astype(int).to_numpy()
    atac = atac.copy()
    atac.var_names = [pattern.format(chrom, start + shift, end + shift) for chrom, start, end in bounds]
    return atac


@pytest.mark.parametrize("pattern", ["chr{}-{}-{}", "chr{}_{}_{}", "{}-{}-{}"])
@pytest.mark.parametrize("shift", [0, 300])
def test_peaks_match_in_any_style_order_and_by_overlap(pattern, shift, model, mdata):
    query = renamed(mdata["atac"], pattern, shift)[:, ::-1]
    np.testing.assert_array_equal(model.translate(query).X, model.translate(mdata).X)


def test_coordinates_may_be_columns(model, mdata):
    query = mdata["atac"].copy()
    query.var = pd.DataFrame(
        query.var_names.str.extract(r"(?P<Chromosome>\w+):(?P<Start>\d+)-(?P<End>\d+)")
    ).rename(index=str)
    np.testing.assert_array_equal(model.translate(query).X, model.translate(mdata).X)


def test_less_overlap_works_then_warns_then_suggests_another_build(model, simulate, accuracy):
    atac = simulate(seed=4)["atac"]
    translated = model.translate(atac[:, np.arange(300) % 5 < 3])
    assert translated.uns["scact"]["peak_overlap"] == 0.6
    assert accuracy(translated) > 0.9
    with pytest.warns(scllm.ScllmWarning, match="40% of the model's"):
        model.translate(atac[:, np.arange(300) % 5 < 2])
    with pytest.raises(ValueError, match="different genome build"):
        model.translate(renamed(atac, "chr{}:{}-{}", 5000))


def test_chunks_disk_and_dask_give_the_same(model, simulate, tmp_path):
    atac = simulate(2500, seed=5)["atac"]
    expected = model.translate(atac).X
    np.testing.assert_allclose(model.translate(atac[2000:2003]).X, expected[2000:2003], atol=1e-4)
    atac.write_h5ad(tmp_path / "atac.h5ad")
    written = model.translate(ad.read_h5ad(tmp_path / "atac.h5ad", backed="r"), out=tmp_path / "rna.h5ad")
    assert written.isbacked
    np.testing.assert_array_equal(ad.read_h5ad(tmp_path / "rna.h5ad").X, expected)
    atac.X = pytest.importorskip("dask.array").from_array(atac.X.toarray(), chunks=(700, 100))
    np.testing.assert_array_equal(model.translate(atac).X, expected)


def test_a_saved_model_translates_the_same(model, mdata, tmp_path):
    model.save(tmp_path / "model.scact")
    state = torch.get_rng_state()
    loaded = scllm.scact.ScACT.load(tmp_path / "model.scact")
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.record == model.record
    before, after = model.translate(mdata), loaded.translate(mdata)
    np.testing.assert_array_equal(before.X, after.X)
    pd.testing.assert_frame_equal(before.var, after.var)


def test_format_1_stays_readable(simulate, accuracy):
    """The file is the `model` fixture, saved by the first release. Never regenerate it."""
    loaded = scllm.scact.ScACT.load(Path(__file__).parent / "data" / "format1.scact")
    assert accuracy(loaded.translate(simulate(seed=3))) > 0.95


class Touch:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("kind", ["text", "cut", "torch", "pickled", "incomplete", "newer"])
def test_other_files_are_refused_without_running_code(kind, model, tmp_path):
    path, sign = tmp_path / "model.npz", tmp_path / "ran"
    model.save(path)
    with np.load(path) as file:
        arrays = dict(file)
    document = json.loads(arrays["document"].tobytes()) | {"format_version": 2}
    {
        "text": lambda: path.write_text("hello"),
        "cut": lambda: path.write_bytes(path.read_bytes()[:5000]),
        "torch": lambda: torch.save(Touch(sign), path),
        "pickled": lambda: np.savez(path, **arrays | {"loadings": np.array([Touch(sign)])}),
        "incomplete": lambda: np.savez(path, document=arrays["document"]),
        "newer": lambda: np.savez(path, document=np.frombuffer(json.dumps(document).encode(), np.uint8)),
    }[kind]()
    with pytest.raises(ValueError, match="format version 2" if kind == "newer" else "not a model"):
        scllm.scact.ScACT.load(path)
    assert not sign.exists()


def test_closing_a_types_peaks_lowers_its_genes(model, mdata):
    before = mdata["atac"].X.copy()
    effects = model.perturb(mdata, mdata["atac"].var_names[:40], groupby="cell_type").set_index(
        ["group", "gene"]
    )
    assert len(effects) == 4 * 60
    own = effects.loc["a"].iloc[:10]
    assert (own["change"] < -0.5).all()
    assert (own["z"] < -3).all()
    assert (before != mdata["atac"].X).nnz == 0


def test_a_perturbation_is_the_difference_of_two_translations(model, simulate):
    atac = simulate(1200, seed=6)["atac"]
    effects = model.perturb(atac, "chr1:0-45000", genes=["Gene0", "Gene15"], n_controls=2)
    expected = (model.translate(atac[:, 5:]).X - model.translate(atac).X).mean(axis=0)[[0, 15]]
    np.testing.assert_allclose(effects["change"], expected, atol=1e-4)
    with pytest.raises(ValueError, match="hold no peak"):
        model.perturb(atac, "chr9:1-100")


def test_misuse_is_explained(mdata):
    with pytest.raises(ValueError, match="not trained"):
        scllm.scact.ScACT().translate(mdata)
    with pytest.raises(ValueError, match="max_epochs"):
        scllm.scact.ScACT(max_epochs=0)
