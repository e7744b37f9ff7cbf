"""From names to ontology terms."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scllm.knowledge import ontology, resolve


@pytest.mark.parametrize(
    ("name", "tissue", "term"),
    [
        ("Naïve B-cells", None, "naive B cell"),
        ("Tregs", None, "regulatory T cell"),
        ("γδ T cells", None, "gamma-delta T cell"),
        ("CD14+ Mono", None, "classical monocyte"),
        ("non classical monocytes", None, "non-classical monocyte"),
        ("Natural killer (NK) cells", None, "natural killer cell"),
        ("T cell (regulatory T cell)", None, "regulatory T cell"),
        ("Lymphatic_EC", None, "endothelial cell of lymphatic vessel"),
        ("CXCL13+ CD8 T cell", None, "CD8-positive, alpha-beta T cell"),
        ("CD8- T cell", None, "T cell"),
        ("Fibroblasts 2", None, "fibroblast"),
        ("T and B cells", None, "lymphocyte"),
        ("HSC", None, "hematopoietic stem cell"),
        ("HSC", "Liver", "hepatic stellate cell"),
        ("cl_0000236", None, "B cell"),
        ("B cell (CL:0000084)", None, "B cell"),
    ],
)
def test_names_that_people_write(name, tissue, term):
    assert ontology.name(resolve(name, tissue)) == term


@pytest.mark.parametrize(
    "name",
    [
        "",
        "banana",
        "cluster 1",
        "7",
        "non-neuronal cell",
        "T cell or fibroblast",
        "macrophage-like",
        "CL:9999999",
    ],
)
def test_none_rather_than_a_wrong_term(name):
    assert resolve(name) is None


def test_every_term_is_found_by_its_name():
    names = {term: entry["label"] for term, entry in ontology.terms().items() if not entry["deprecated"]}
    assert [name for term, name in names.items() if resolve(name.upper()) != term] == []


@given(
    st.text() | st.lists(st.sampled_from(["T", "cell", "non", "(", ")", "CD4", "+", "-", "NK"])).map(" ".join)
)
def test_any_text_gives_a_current_term_or_none(text):
    term = resolve(text)
    assert term is None or ontology.current(term) == term


def test_on_other_peoples_labels(shared):
    table = pd.read_csv(shared / "knowledge/label_to_ontology.tsv.gz", sep="\t").query(
        "CL_Match == 'skos:exactMatch'"
    )
    pairs = list(
        zip(map(resolve, table["Annotation_Label"]), map(ontology.current, table["CL_ID"]), strict=True)
    )
    right = sum(found == true for found, true in pairs)
    wrong = sum(bool(found) and not ontology.is_a(true, found) for found, true in pairs)
    assert right > 0.84 * len(pairs)
    assert wrong < 0.04 * len(pairs)
