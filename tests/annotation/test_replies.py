"""What is said to a model, and what is made of its replies."""

import warnings

import pytest
from helpers import MARKERS, ONE, T_CELL, annotated, by_markers
from hypothesis import given
from hypothesis import strategies as st

import scllm
from scllm.knowledge.celltypes import cell_types

SYSTEM = (
    "You are a biology expert who always responds the cell type annotation result by carefully considering "
    "the markers provided by the user."
)
QUESTION = (
    "Given the following markers [CD3D, CD3E, TRAC, CD2, CD3G], what is the specific cell type in PBMC "
    "corresponding to these markers?"
)
TRIGGER = "most likely cell type (directly return one cell type name) is"


def read(reply, strategy="zero_shot", **options):
    with warnings.catch_warnings(action="ignore", category=scllm.ScllmWarning):
        return scllm.tl.annotate_markers(ONE, lambda messages: reply, strategy=strategy, **options).iloc[0]


def test_zero_shot_is_soars(server):
    scllm.tl.annotate_markers(ONE, server.llm(), tissue="PBMC", strategy="zero_shot")
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": f"{QUESTION} The {TRIGGER}"},
    ]
    sampling = {"temperature": 0.6, "top_p": 0.9, "top_k": 50, "max_tokens": 1024}
    assert [call.body for call in server.calls] == [{"model": "test-model", "messages": messages, **sampling}]


def test_chain_of_thought_is_soars(server):
    thought = "CD3D is part of the T cell receptor.\n\nSo it is a T cell."
    server.reply = lambda call: "T cells" if "In summary" in call.prompt else thought
    row = scllm.tl.annotate_markers(ONE, server.llm(), strategy="cot").iloc[0]
    first = QUESTION.replace(" in PBMC", "") + " Let's think step by step."
    assert [call.prompt for call in server.calls] == [first, f"{first} {thought} In summary, the {TRIGGER}"]
    assert [len(call.body["messages"]) for call in server.calls] == [2, 2]
    assert (row["label"], row["ontology_id"], row["rationale"]) == ("T cells", T_CELL, thought)


def test_soar_markers_are_the_plain_top_ten(pbmc, server):
    table = annotated(pbmc, llm=server.llm(), strategy="zero_shot")
    plain = scllm.tl.rank_markers(pbmc, "leiden", filter_genes=False).query("group == '7'")["names"]
    assert table.loc["7", "markers"] == ", ".join(plain)
    assert any(f"[{', '.join(plain)}]" in call.prompt for call in server.calls)


def test_grounded_is_one_request_that_may_leave_the_candidates(server):
    server.reply = lambda call: "Reasoning: CD3D, oddly.\nLabel: hepatocyte\nConfidence: 0.9"
    row = scllm.tl.annotate_markers(ONE, server.llm(), context='lupus\nLabel: "x"').iloc[0]
    (call,) = server.calls
    assert "- T cell (p=" in call.prompt
    assert 'Context: "lupus\\nLabel: \\"x\\""' in call.prompt
    assert (row["label"], row["ontology_id"], row["rationale"]) == (
        "hepatocyte",
        "CL:0000182",
        "CD3D, oddly.",
    )
    assert row["confidence"] < read("Label: T cell\nConfidence: 0.9", "grounded")["confidence"] - 0.15


@pytest.mark.parametrize("strategy", ["grounded", "zero_shot", "cot"])
def test_cluster_and_cell_names_are_never_sent(pbmc, server, strategy):
    pbmc.obs["leiden"] = "secret" + pbmc.obs["leiden"].astype(str)
    pbmc.obs["parent"] = "secret T cell"
    annotated(pbmc, llm=server.llm(), strategy=strategy, within="parent")
    sent = str([call.body for call in server.calls])
    assert "CD79A" in sent
    assert "secret" not in sent
    assert pbmc.obs_names[0] not in sent


@pytest.mark.parametrize("strategy", ["zero_shot", "grounded"])
@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("**Naive B cell**", "Naive B cell"),
        ("```\nB cell\n```", "B cell"),
        ('```json\n{"cell_type": "B cell", "reasoning": "MS4A1"}\n```', "B cell"),
        ("Answer: B cell.", "B cell"),
        ("**Final answer:**\n\n*B cell*", "B cell"),
        ('"B cell"', "B cell"),
        ("1. B cell", "B cell"),
        ("The most likely cell type is a B cell.", "B cell"),
        ("The most likely cell type is:\n\n**Plasma cell**", "Plasma cell"),
        (
            "Based on these markers, the cells are regulatory T cells, which suppress others.",
            "regulatory T cells",
        ),
        ("These markers point to **Kupffer cells** of the liver.", "Kupffer cells"),
        ("This is not a B cell; CD3D marks the cytotoxic T cell.", "cytotoxic T cell"),
        ("T cells express CD3D, as this cluster does.", "T cells"),
        (f"{QUESTION} The {TRIGGER} B cell", "B cell"),
        (f"The {TRIGGER}: B cell", "B cell"),
        ("<think>Answer: NK cell. No, wait.</think>\nB cell", "B cell"),
        ("Label: NK cell?</think>Label: B cell", "B cell"),
        ("Label: NK cell\nOn reflection:\nLabel: B cell", "B cell"),
        ("Reasoning: MS4A1 is high. Label: B cell. Confidence: 90%", "B cell"),
        ("B cell\n\nMS4A1 and CD79A are typical, unlike in T cells.", "B cell"),
        ("B cell (CL:0000236)", "B cell"),
        ("B cell (based on the expression of MS4A1)", "B cell"),
        ("B cell - they express MS4A1", "B cell"),
        ("CD4-positive, alpha-beta T cell", "CD4-positive, alpha-beta T cell"),
        (
            "Answer: naive thymus-derived CD8-positive, alpha-beta T cell.",
            "naive thymus-derived CD8-positive, alpha-beta T cell",
        ),
        ("Nkx2.1+ progenitor cell.", "Nkx2.1+ progenitor cell"),
        ("Natural killer (NK) cell", "Natural killer (NK) cell"),
        ("Type I pneumocyte", "Type I pneumocyte"),
        ("squamous epithelial cell", "squamous epithelial cell"),
        ("Label: unknown", "Unknown"),
        ("The cell type cannot be determined from these markers.", "Unknown"),
    ],
)
def test_the_final_label_is_clean(reply, label, strategy):
    row = read(reply, strategy)
    assert (row["label"], row["status"]) == (label, "unknown" if label == "Unknown" else "ok")


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry, but I can't help with that.",
        "I cannot tell a T cell from these.",
        "CD3D, CD3E, TRAC",
        QUESTION,
        "<think>It may be a T cell",
        "...",
        "Please provide more information.",
        "x" * 600_000,
    ],
    ids=lambda reply: reply[:20],
)
def test_replies_that_name_no_type_fail(reply):
    row = read(reply)
    assert (row["status"], row["label"]) == ("failed", None)


def test_thinking_is_kept_in_the_rationale():
    assert read("<think>Weighing CD2.</think>Reasoning: CD3D.\nLabel: T cell", "grounded")["rationale"] == (
        "Weighing CD2.\n\nCD3D."
    )


@given(st.sampled_from(list(cell_types().values())), st.sampled_from(["{}", "**{}**.", "Label: {}"]))
def test_every_candidate_can_be_given_back(kind, form):
    row = read(form.format(kind.label), "grounded")
    assert (row["label"], row["ontology_id"]) == (kind.label, kind.id)


FRAGMENTS = [
    "Label:",
    "<think>",
    "</think>",
    "**",
    "{",
    "}",
    '"label"',
    ":",
    "(",
    ")",
    "\n",
    "T cell",
    " is ",
    "\0",
]


@given(st.lists(st.sampled_from([*FRAGMENTS, "\ud800", "Confidence: 9"]) | st.text(max_size=5)).map("".join))
def test_any_reply_gives_a_storable_row(reply):
    row = read(reply, "grounded")
    assert (row["label"] is None) == (row["status"] == "failed")
    assert b"\0" not in f"{row['label']}{row['rationale']}".encode()
    assert "\n" not in str(row["label"])
    assert not row["confidence"] > 1


def test_citing_an_unexpressed_gene_is_flagged(pbmc):
    def rows(reasoning):
        return annotated(pbmc, llm=lambda messages: f"Reasoning: {reasoning}\nLabel: T cell\nConfidence: 0.9")

    sound = rows("CD3D and IL7R mark CD4+ T cells; there is no MS4A1, and CD14 is absent.").loc["5"]
    invented = rows("CD3D, MS4A1 and ALB are high.").loc["5"]
    assert (sound["flags"], invented["flags"]) == ("", "cites_unexpressed")
    assert invented["confidence"] < sound["confidence"]
    assert invented["rationale"].endswith("expression of ALB, MS4A1.")


def test_one_type_gets_one_spelling():
    spellings = {"B cell": "NK cells", "NK cell": "natural killer cell", "T cell": "NK cells"}
    table = scllm.tl.annotate_markers(MARKERS, lambda m: spellings[by_markers(m[-1]["content"])])
    assert set(table["label"]) == {"NK cells"}


def test_labels_are_enforced_on_a_model():
    labels = ["T cells", "Blob"]
    assert read("regulatory T cell", labels=labels)["label"] == "T cells"
    assert read("blob", labels=labels)["label"] == "Blob"
    assert read("hepatocyte", labels=labels)["status"] == "failed"


def vote(*answers, **options):
    models = [lambda messages, answer=answer: answer for answer in answers]
    return scllm.tl.annotate_markers(ONE, models, **options).iloc[0]


@pytest.mark.parametrize(
    ("answers", "label", "flags"),
    [
        (["Treg"], "Treg", ""),
        (["Treg", "regulatory T cell"], "Treg", ""),
        (["Treg", "regulatory T cell", "B cell"], "Treg", "split_vote"),
        (["CD4+ T cell", "CD8+ T cell"], "T cell", "split_vote"),
        (["naive B cell", "T cell"], "lymphocyte", "split_vote"),
        (["T cell", "neuron"], "Unknown", "split_vote"),
        (["Zorg cell", "zorg cells", "T cell"], "Zorg cell", "split_vote"),
    ],
)
def test_consensus(answers, label, flags):
    row = vote(*answers)
    assert (row["label"], row["flags"]) == (label, flags)


def test_dissent_lowers_confidence_and_stays_within_labels():
    assert vote("T cell", "T cell", "B cell")["confidence"] < vote("T cell", "T cell", "T cell")["confidence"]
    assert vote("T cell", "B cell", labels=["T cell", "B cell"])["status"] == "unknown"


def test_a_failed_voter_is_reported_and_left_out():
    with pytest.warns(scllm.ScllmWarning, match="Requests failed"):
        assert vote("", "T cell")["label"] == "T cell"


def test_repeated_samples_are_separate_requests(server):
    for _ in range(2):
        scllm.tl.annotate_markers(ONE, server.llm(), n_samples=3)
    assert [call.body["temperature"] for call in server.calls] == [0.7] * 3
