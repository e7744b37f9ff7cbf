from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import scllm


@pytest.fixture(scope="module")
def run(shared):
    return scllm.bench.soar(data=shared / "soar/all.csv", limit=40)


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text().replace("\n", " ") for text in ax.get_legend().get_texts()]


def test_bars_and_intervals_are_the_scores(run):
    ax = scllm.pl.benchmark(run)
    expected = run.comparison.dropna(subset="agreement").set_index("method").loc[names(ax)]
    assert len(expected) == 6
    assert expected["agreement"].is_monotonic_decreasing
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected["agreement"])
    intervals = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(intervals, expected[["agreement_low", "agreement_high"]])


def test_published_figures_are_hatched_and_ranked_apart(run):
    ax = scllm.pl.benchmark({"$one^$": run, "two": run}, "rougeL")
    published = scllm.bench.soar_published()["rougeL"].sort_values(ascending=False)
    assert [bool(bar.get_hatch()) for bar in ax.patches] == [False] * 7 + [True] * len(published)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches[7:]], published)
    assert {"$one^$", "two", "GPT-4", "GPT-4o, chain of thought"} <= set(names(ax))
    assert legend(ax) == [
        "This run, n = 40",
        "Recomputed from stored answers, n = 40",
        "Published, on other items, n = 1,191",
    ]


def test_distances_rank_the_other_way(run):
    widths = [bar.get_width() for bar in scllm.pl.benchmark(run, "ontology_distance").patches]
    assert widths == sorted(widths)


def test_other_results_and_tables(labelled):
    own = scllm.bench.compare(labelled, "llm_celltype", "cell_type")
    (bar,) = scllm.pl.benchmark(own).patches
    assert bar.get_width() == own.scores.loc["overall", "family_agreement"]
    assert len(names(scllm.pl.benchmark_tissues(own, "f1", by="true_label"))) == 9

    multiome = SimpleNamespace(scores=pd.DataFrame({"rougeL": [50.0, 40.0]}, ["measured", "translated"]))
    ax = scllm.pl.benchmark([multiome, scllm.bench.soar_published("multiome_atac")])
    assert names(ax)[:3] == ["scllm, measured", "scllm, translated", "GPT-4o, chain of thought"]


def test_tissues(run):
    ax = scllm.pl.benchmark_tissues({"first": run, "second": run}, "meteor")
    tissues = [f"tissue: {name.partition(', n = ')[0]}" for name in names(ax)]
    assert len(tissues) == run.items["tissue"].nunique()
    points, overall = ax.lines[:2]
    order = np.argsort(points.get_ydata())
    np.testing.assert_allclose(np.array(points.get_xdata())[order], run.scores.loc[tissues, "meteor"])
    assert overall.get_xdata()[0] == run.scores.loc["overall", "meteor"]
    assert legend(ax) == ["first", "second", "Overall"]


def test_calibration(run):
    curve = scllm.pl.calibration(run).lines[0]
    np.testing.assert_allclose(curve.get_xydata(), run.calibration[["confidence", "agreement"]])


def test_bad_input_is_explained(run, shared):
    with pytest.raises(ValueError, match=r"no metric 'accuracy'.*'rougeL'"):
        scllm.pl.benchmark(run, "accuracy")
    with pytest.raises(ValueError, match=r"no scores by 'organ'.*'tissue'"):
        scllm.pl.benchmark_tissues(run, by="organ")
    with pytest.raises(TypeError, match=r"Expected a result of `scllm\.bench`"):
        scllm.pl.benchmark(run.items)
    with pytest.raises(ValueError, match="between 1 and"):
        scllm.pl.calibration([])
    guess = scllm.bench.soar(lambda _: "T cell", strategy="zero_shot", data=shared / "soar/all.csv", limit=2)
    with pytest.raises(ValueError, match="no confidence"):
        scllm.pl.calibration(guess)
