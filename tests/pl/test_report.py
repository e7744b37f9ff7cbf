import re

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from helpers import MARKERS, assert_same_table, by_markers

import scllm
from scllm.annotation import checks, consensus

HOSTILE = '</script></style></svg>"\'><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{7*7}}'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def page(labelled, path, browser):
    scllm.tl.relabel(labelled, {"6": "mast cell"}, reason="A second look")
    scllm.pl.report(labelled, path)
    browser.open(path)
    return browser


def points(path):
    """Return the drawn positions, by the cluster's row."""
    clouds = re.findall(r'<path data-row="(\d+)"[^>]* d="([^"]*)"', path.read_text("utf-8"))
    return {int(row): np.array(re.findall(r"M(\d+) (\d+)", drawn), int) for row, drawn in clouds}


def test_the_page_holds_the_result(page, labelled):
    table = scllm.get.annotations(labelled)
    assert page.texts(".label strong") == table["label"].to_list()
    assert page.texts(".cells") == [str(n) for n in table["n_cells"]]
    assert page.texts("#methods") == [scllm.get.methods(labelled)]
    assert page.run("document.querySelector('.label a').href").endswith("/obo/CL_0000236")
    assert page.texts(".prose") == []

    page.click("#expand")
    assert set(table["rationale"]) < set(page.texts(".prose"))
    assert "replaces the automatic label natural killer cell" in page.texts('tbody[data-row="6"] .prose')[1]
    assert "so small" in page.texts('tbody[data-row="8"] details')[0]
    evidence = scllm.get.evidence(labelled).query("cluster == '0' and supports").iloc[0]
    shares = [f"{evidence[column]:.0%}" for column in ("fraction", "fraction_rest")]
    assert page.texts('tbody[data-row="0"] .evidence td')[:4] == [evidence["gene"], *shares, "yes"]
    assert page.texts('tbody[data-row="0"] .chosen span') == ["B cell"]


def test_search_and_filters(page):
    for phrase, clusters in {
        "cd79a": "0",
        "CL:0000233": "8",
        "second look": "6",
        "t cell": "157",
        "(.*": "",
    }.items():
        page.search(phrase)
        assert page.texts(".name") == list(clusters), phrase
    assert page.texts("#count") == ["0 of 9 clusters"]
    assert len(page.texts("#map path.dim")) == 9

    page.click('#map path[data-row="2"]')
    assert len(page.texts(".name")) == 9
    assert page.run("document.querySelector('details[open]').closest('tbody').dataset.name") == "2"
    for expected in (["0"], list("012345678")):
        page.click('#labels [value="B cell"]')
        assert page.texts(".name") == expected
    page.click("#review")
    assert page.texts(".name") == ["8"]


def test_sorting(page, labelled):
    sizes = sorted(labelled.obs["leiden"].value_counts())
    for expected in (sizes, sizes[::-1]):
        page.click('thead [value="cells"]')
        assert list(map(int, page.texts(".cells"))) == expected
    for _ in range(2):
        page.click('thead [value="confidence"]')
        assert page.texts(".name")[-1] == "6"


def test_nothing_is_loaded_and_nothing_can_be(page, path):
    assert [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")] == [path.as_uri()]
    assert page.seen("Log.entryAdded") == page.seen("Runtime.exceptionThrown") == []
    (path.parent / "local.js").write_text("window.ran = 1")
    add = "new Promise(done => document.body.append(Object.assign(document.createElement('script'), {%s})))"
    assert page.run(add % "src: 'local.js', onload: () => done('ran'), onerror: () => done('no')") == "no"
    assert "Content Security Policy" in page.seen("Log.entryAdded")[0]["entry"]["text"]


def test_phone_and_print(labelled, path, browser):
    scllm.tl.relabel(labelled, {"0": "W" * 140}, reason="W" * 500)
    scllm.pl.report(labelled, path, title="W" * 100)
    browser.open(path, width=340)
    browser.run(
        "addEventListener('beforeprint', () => window.n = document.querySelectorAll('[open]').length)"
    )
    browser.send("Page.printToPDF", pageRanges="1")
    assert (browser.run("n"), browser.texts("details[open]")) == (9, [])
    browser.click("#expand")
    assert browser.run("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def test_hostile_text_stays_text(pbmc, path, browser):
    pbmc.obs[HOSTILE] = pbmc.obs["leiden"].cat.rename_categories({"0": HOSTILE})
    pbmc.var_names = [HOSTILE if name == "CD79A" else name for name in pbmc.var_names]
    pbmc.obsm[HOSTILE] = pbmc.obsm["X_umap"]
    reply = f"Reasoning: {HOSTILE}\nLabel: T cell\nConfidence: 0.9"
    scllm.tl.annotate(pbmc, HOSTILE, lambda _: reply, tissue=HOSTILE, context=HOSTILE)
    scllm.tl.relabel(pbmc, {"1": HOSTILE}, reason=HOSTILE)
    scllm.pl.report(pbmc, path, title=HOSTILE, basis=HOSTILE)
    browser.open(path)
    browser.click("#expand")
    assert browser.run("[document.scripts.length, document.images.length, window.ran]") == [1, 0, None]
    assert browser.seen("Log.entryAdded") == []
    for selector in (
        "h1",
        ".name",
        ".label strong",
        ".prose",
        "#methods",
        "#labels",
        "figcaption",
        "td.markers",
    ):
        assert any(HOSTILE in text for text in browser.texts(selector)), selector
    assert (
        browser.run("document.querySelector('tbody').dataset.name")
        == browser.run("document.title")
        == HOSTILE
    )


def test_a_plain_table(path, browser):
    def model(messages):
        return "" if "GNLY" in messages[-1]["content"] else by_markers(messages[-1]["content"])

    with pytest.warns(scllm.ScllmWarning, match="Requests failed"):
        table = scllm.tl.annotate_markers(MARKERS | {"none": ["RPL3"]}, model, tissue="blood")
    before = table.copy()
    scllm.pl.report(table, path)
    assert_same_table(table, before)
    browser.open(path)
    assert browser.texts(".label strong") == ["B cell", "T cell", "(no label)", "Unknown"]
    assert browser.texts("header dd") == ["4", "2", "2"]
    assert browser.texts("#map, .cells") == []
    assert browser.texts("#methods")[0].startswith("4 clusters (human, blood)")
    usage = dict(zip(browser.texts("#usage dt"), browser.texts("#usage dd"), strict=True))
    assert (usage["Requests"], usage["Cost"]) == (str(table.attrs["usage"]["requests"]), "unknown")
    browser.search("failed")
    assert browser.texts(".name") == ["nk"]


def test_an_edited_table_from_a_file(path, browser):
    flags = [checks.MIXED, checks.LOW_QUALITY, checks.CYCLING, checks.FEW_CELLS, checks.UNEXPRESSED]
    flags += [checks.UNRECOGNISED, consensus.SPLIT]
    table = scllm.tl.annotate_markers(MARKERS).assign(
        ontology_id="javascript:window.ran=1", flags=", ".join([*flags, "my_own"])
    )
    table.to_csv(path.with_suffix(".csv"))
    scllm.pl.report(pd.read_csv(path.with_suffix(".csv")), path)
    browser.open(path)
    assert browser.texts(".name") == list(MARKERS)
    assert browser.texts("a, #methods") == []
    assert len(browser.texts("#key .tag")) == len(flags)
    assert "my own" in browser.texts(".notes .tag")


def test_embeddings(labelled, path):
    scllm.pl.report(labelled, path)
    drawn = points(path)
    umap = labelled.obsm["X_umap"][labelled.obs["leiden"].to_numpy() == "0"]
    for axis, sign in enumerate([1, -1]):
        assert np.corrcoef(np.sort(drawn[0][:, axis]), np.sort(sign * umap[:, axis]))[0, 1] > 0.999

    other = anndata.AnnData(labelled.X[::-1, :5], labelled.obs[[]][::-1])
    other.obsm["X_tsne"] = labelled.obsm.pop("X_umap")[::-1]
    scllm.pl.report(mudata.MuData({"atac": other, "rna": labelled}), path)
    assert "t-SNE of 2,638 cells" in path.read_text("utf-8")
    np.testing.assert_array_equal(points(path)[0], drawn[0])

    scllm.pl.report(labelled, path)
    assert points(path) == {}
    with pytest.raises(ValueError, match="no embedding 'umap'"):
        scllm.pl.report(labelled, path, basis="umap")


def test_a_million_cells_stay_small_and_keep_rare_clusters(labelled, path):
    obs, platelets = labelled.obs, np.flatnonzero(labelled.obs["leiden"] == "8")
    cells = np.append(np.resize(np.flatnonzero(obs["leiden"] != "8"), 1_000_000), platelets)
    large = anndata.AnnData(obs=obs.iloc[cells].set_axis(np.arange(len(cells)).astype(str)), uns=labelled.uns)
    large.obsm["X_umap"] = labelled.obsm["X_umap"][cells]
    large.obsm["X_umap"][:100] = np.nan
    scllm.pl.report(large, path)
    drawn = points(path)
    assert (sum(map(len, drawn.values())), len(drawn[8])) == (20_000, len(platelets))
    assert path.stat().st_size < 400_000


def test_bad_input_leaves_files_alone(labelled, path):
    path.write_text("earlier")
    with pytest.raises(ValueError, match=r"must end in '\.html'"):
        scllm.pl.report(labelled, path.with_suffix(".h5ad"))
    with pytest.raises(KeyError, match="No annotation"):
        scllm.pl.report(labelled, path, key="other")
    with pytest.raises(ValueError, match="lacks 'label', 'status'"):
        scllm.pl.report(labelled.obs, path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        scllm.pl.report(labelled, path.parent / "missing" / path.name)
    assert {file.name: file.read_text() for file in path.parent.iterdir()} == {path.name: "earlier"}
