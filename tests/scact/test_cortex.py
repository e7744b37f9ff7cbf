"""Accuracy on a real multiome, and the benchmark that measures it."""

import shutil

import mudata
import numpy as np
import pytest

import scllm
from scllm.bench.translation import Judge, split


@pytest.fixture(scope="module")
def cortex(shared):
    return mudata.read_h5mu(shared / "cells/mouse_cortex_multiome.h5mu")


def test_the_dataset_is_built_from_its_source_files(shared, cache, cortex):
    shutil.copytree(shared / "cells/cortex-source", cache / "datasets/scMoMaT")
    built = scllm.datasets.mouse_cortex_multiome()
    assert built.obs["cell_type"].to_dict() == cortex.obs["cell_type"].to_dict()
    for name in ("rna", "atac"):
        assert (built[name].X != cortex[name].X).nnz == 0
        assert built[name].var.to_dict() == cortex[name].var.to_dict()


def test_pairs_beat_the_baselines_and_keep_the_labels(cortex, quick):
    # A short schedule keeps this quick; benchmarks/scact.py runs the default one.
    model = scllm.scact.ScACT(max_epochs=5, progress=False)
    result = scllm.bench.soar_multiome(cortex, tissue="brain", model=model)
    quality = result.translation
    assert quality.loc["scACT", "cells"] > max(0.265, quality.loc["ridge on LSI", "cells"])
    assert quality.loc["scACT", "types"] > 0.80
    assert quality.loc["ridge on LSI", "cells"] == pytest.approx(0.25, abs=0.01)
    assert 0.04 < quality.loc["gene activity", "cells"] < 0.08
    assert result.agreement >= 0.5
    labels = result.items.pivot(index="cell_type", columns="source", values="label")
    assert set(labels.loc["Astro"].str.lower()) == {"astrocyte"}


def test_unpaired_cells_without_labels(cortex, join, quick):
    data = split(cortex, "cell_type")
    halves = join(rna=data.training["rna"][::2], atac=data.training["atac"][1::2])
    model = scllm.scact.ScACT(max_epochs=5, progress=False).fit(halves)
    scores = Judge(data).score_translation(model.translate(data.hidden))
    assert scores["cells"] > 0.21
    assert scores["types"] > 0.72


def test_links_to_the_wrong_genes_are_refused(cortex, join, quick):
    halves = join(rna=cortex["rna"][:2000], atac=cortex["atac"][2000:4000])
    halves["atac"].var["gene"] = np.roll(halves["atac"].var["gene"].to_numpy(), 1000)
    with pytest.raises(ValueError, match="genome build"):
        quick().fit(halves)


@pytest.mark.filterwarnings("ignore:.*gene names were recognised")
def test_the_benchmark_scores_an_llms_chain_of_thought(mdata, quick):
    prompts = []

    def llm(messages):
        prompts.append(messages[-1]["content"])
        return "T cell"

    result = scllm.bench.soar_multiome(
        mdata, llm=llm, species="axolotl", model=quick(), references={"a": "T lymphocyte"}, min_cells=5
    )
    assert result.scores["exact_match"].to_dict() == {"measured": 25, "translated": 25}
    assert len(result.items) == 8
    assert all("Let's think step by step." in prompt for prompt in prompts)
    assert np.isclose(result.translation.loc["gene mean", "cells"], 0)


def test_the_benchmark_refuses_a_model_that_saw_its_cells(mdata, model):
    with pytest.raises(ValueError, match="trained on the cells"):
        scllm.bench.soar_multiome(mdata, model=model)
