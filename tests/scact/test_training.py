import logging
import os
import random
import signal

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

import scllm

torch = pytest.importorskip("torch")
pytest.importorskip("lightning")


@pytest.fixture
def unpaired(simulate, join):
    return join(rna=simulate(seed=1)["rna"], atac=simulate(seed=2)["atac"])


def test_pairs_teach_new_cells(model, simulate, accuracy):
    assert accuracy(model.translate(simulate(seed=3))) > 0.95
    record = model.record
    assert (record["aligned_by"], record["n_pairs"], record["held_out"]["n_cells"]) == ("pairs", 600, 60)
    assert record["held_out"]["r"] > 0.3


def test_training_cells_are_translated_like_new_cells(model, mdata):
    """Otherwise their measured RNA would leak into their translation."""
    translated = model.translate(mdata)
    assert translated.uns["scact"]["n_training_cells"] == 540
    sc.pp.normalize_total(mdata["rna"], target_sum=1e4)
    values = (translated.to_df(), np.log1p(mdata["rna"].to_df()))
    first, second = (
        x - x.groupby(translated.obs["cell_type"], observed=True).transform("mean") for x in values
    )
    assert abs(first.corrwith(second).mean()) < 0.05


@pytest.mark.parametrize("anchor", ["links", "labels", "pairs, labels, links"])
def test_unpaired_cells_are_anchored(anchor, unpaired, quick, join, accuracy):
    rna, atac = unpaired["rna"], unpaired["atac"]
    if "links" not in anchor:
        del atac.var["gene"]
    if "pairs" in anchor:
        twins = [rna.obs_names[rna.obs["cell_type"] == "a"][0], *atac.obs_names[1:]]
        atac.obs_names = twins
        atac.obs.loc[twins[300:], "cell_type"] = np.nan
    fitted = quick().fit(join(rna=rna, atac=atac), labels="cell_type" if "labels" in anchor else None)
    assert fitted.record["aligned_by"] == anchor
    assert "held_out" not in fitted.record
    assert accuracy(fitted.translate(atac[:300])) > 0.9


def test_partly_paired_cells_are_all_translated(mdata, join, quick, accuracy):
    partly = join(rna=mdata["rna"][::-1][:400], atac=mdata["atac"])
    scllm.tl.translate_atac(partly, quick())
    assert partly["rna_translated"].uns["scact"]["training"]["n_pairs"] == 400
    assert accuracy(partly["rna_translated"][:200]) > 0.9


def test_unpaired_cells_without_an_anchor_are_refused(unpaired, quick):
    del unpaired["atac"].var["gene"]
    with pytest.raises(ValueError, match=r"share a barcode.*labels=.*genome="):
        quick().fit(unpaired)
    unpaired["atac"].obs["leiden"] = np.arange(600) % 3
    with pytest.raises(ValueError, match="fewer than two labels"):
        quick().fit(unpaired, labels=("cell_type", "leiden"))
    with pytest.raises(ValueError, match="0 measured genes are linked"):
        quick().fit(unpaired, genome="hg38")


def test_useless_links_in_the_object_yield_to_labels(unpaired, quick):
    unpaired["atac"].var["gene"] = "Other"
    assert quick(max_epochs=1).fit(unpaired, labels="cell_type").record["aligned_by"] == "labels"


def test_false_pairs_are_noticed(unpaired, join, quick):
    unpaired["atac"].obs_names = unpaired["rna"].obs_names
    with pytest.warns(scllm.ScllmWarning, match="does not predict"):
        fitted = quick(max_epochs=30, patience=1).fit(join(**unpaired.mod))
    assert fitted.record["n_epochs"] < 30


def test_a_seed_repeats_whatever_the_form_of_the_data(mdata, join, quick):
    expected = quick(max_epochs=1).fit(mdata).translate(mdata).X
    assert not np.allclose(quick(max_epochs=1).fit(mdata, rng=1).translate(mdata).X, expected)

    # As after muon's tutorial: scaled RNA with log values in `.raw`, and TF-IDF peaks.
    rna, atac = mdata["rna"].copy(), mdata["atac"][:, np.random.default_rng(0).permutation(300)].copy()
    sc.pp.normalize_total(rna)
    sc.pp.log1p(rna)
    rna.raw = rna.copy()
    rna.X = stats.zscore(rna.X.toarray())
    counts = atac.X.toarray()
    atac.X = sparse.csc_matrix(
        np.log1p(1e4 * counts / counts.sum(1, keepdims=True)) * np.log1p(600 / counts.sum(0))
    )
    atac.var_names = atac.var_names.str.replace("chr", "").str.replace(":", "-")
    other = join(rna=rna, atac=atac)
    fitted = quick(max_epochs=1).fit(other)
    assert fitted.record["rna_matrix"] == "raw.X, with normalisation undone"
    np.testing.assert_array_equal(fitted.translate(other).X, expected)


def test_peaks_on_many_scaffolds_and_empty_cells(mdata, join, quick, accuracy):
    rna, atac = mdata["rna"], mdata["atac"]
    atac.var_names = [f"chrUn_GL{456000 + i // 2}_{i}0_{i}5" for i in range(300)]
    for adata, row in ((rna, 0), (atac, 1)):
        adata.X.data[adata.X.indptr[row] : adata.X.indptr[row + 1]] = 0
    fitted = quick().fit(join(rna=rna, atac=atac))
    assert fitted.record["n_pairs"] == 598
    with pytest.warns(scllm.ScllmWarning, match="1 of 600 cells have no open peak"):
        assert accuracy(fitted.translate(atac)) > 0.9


def test_training_leaves_no_trace(mdata, quick, tmp_path, monkeypatch, capsys):
    def state():
        return (
            dict(os.environ),
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
            logging.getLogger("lightning.pytorch").level,
            signal.getsignal(signal.SIGINT),
            signal.getsignal(signal.SIGTERM),
            list(tmp_path.iterdir()),
        )

    monkeypatch.chdir(tmp_path)
    untrained = quick(max_epochs=1, progress=True)
    before = state()
    untrained.fit(mdata)
    assert state() == before
    assert "scACT: 100%" in capsys.readouterr().err


def test_ctrl_c_interrupts_and_changes_nothing(mdata, quick, monkeypatch):
    untrained, handler = quick(), signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        scllm.tl.translate_atac(mdata, untrained)
    assert signal.getsignal(signal.SIGINT) is handler
    assert list(mdata.mod) == ["rna", "atac"]
    assert not untrained.is_trained


def test_two_processes_train_under_ddp(mdata, quick, accuracy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    together, alone = (quick(devices=n).fit(mdata) for n in (2, 1))
    assert together.record["n_epochs"] == 3
    assert accuracy(together.translate(mdata)) > 0.95
    # The second process brings batches of its own.
    assert together.record["held_out_error"] != alone.record["held_out_error"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU.")
def test_a_missing_gpu_is_explained(mdata, quick):
    with pytest.raises(ValueError, match="Cannot train on these devices"):
        quick(accelerator="cuda").fit(mdata)


def test_each_loss_trains_its_own_parts(mdata, quick, monkeypatch):
    from scllm.scact.module import ScactModule

    losses, reached = ScactModule.losses, {}

    def spy(module, batch):
        terms = losses(module, batch)
        named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        for term, loss in terms.items() if module.global_step == 5 else ():
            gradients = torch.autograd.grad(loss, list(named.values()), retain_graph=True, allow_unused=True)
            moved = (name for name, g in zip(named, gradients, strict=True) if g is not None and g.any())
            reached[term] = " ".join(moved)
        return terms

    monkeypatch.setattr(ScactModule, "losses", spy)
    quick(max_epochs=1).fit(mdata)
    assert all(part in reached["rna_elbo"] for part in ("rna.encoder", "gene_weights", "gene_biases"))
    assert all(part in reached["atac_elbo"] for part in ("peak_inputs", "encoder_blocks", "peak_outputs"))
    for term in ("adversarial", "latent_cycle", "data_cycle"):
        assert all(part in reached[term] for part in ("to_rna", "to_atac"))
    assert "peak_inputs" not in reached["translation"]
    assert "discriminators" not in reached["adversarial"]
    assert "network" not in reached["discriminator"]


@given(st.integers(0, 500), st.floats(-8, 6), st.floats(-4, 5), st.floats(-10, 10))
def test_zinb_likelihood_matches_scipy(count, log_mean, log_theta, logit):
    from scllm.scact.networks import zinb_nll

    theta, dropout = np.exp(log_theta), special.expit(logit)
    expected = np.log1p(-dropout) + stats.nbinom.logpmf(count, theta, theta / (theta + np.exp(log_mean)))
    expected = expected if count else np.logaddexp(expected, np.log(dropout))
    found = zinb_nll(*torch.tensor([count, log_mean, log_theta, logit], dtype=torch.float64))
    assert -found.item() == pytest.approx(expected, rel=1e-6, abs=1e-7)


def spoil(mdata, problem):
    rna, atac = mdata["rna"], mdata["atac"]
    match problem:
        case "NaN or infinity":
            atac.X.data[-1] = np.nan
        case "scaled":
            rna.X = stats.zscore(rna.X.toarray())
        case "Barcodes repeat":
            rna.obs.index = pd.Index(["same"] * 600)
        case "not genomic intervals":
            atac.var_names = [f"peak{i}" for i in range(300)]
        case "at least 50 cells":
            rna.X.data[rna.X.indptr[20] :] = 0
        case "same peaks are open":
            atac.X = np.ones(atac.shape)


@pytest.mark.parametrize(
    "problem",
    [
        "NaN or infinity",
        "scaled",
        "Barcodes repeat",
        "not genomic intervals",
        "at least 50 cells",
        "same peaks are open",
    ],
)
def test_bad_data_is_explained(problem, mdata):
    spoil(mdata, problem)
    with pytest.raises(ValueError, match=problem):
        scllm.tl.translate_atac(mdata)
    assert list(mdata.mod) == ["rna", "atac"]
