"""Checks of the judge, comparisons, the leaderboard and the command."""

import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from arena.players import asked, plain, saying, scattered
from sklearn.metrics import cohen_kappa_score

from scllm import bench
from scllm.cli import main
from scllm.knowledge import ontology
from scllm.pl import leaderboard

TASKS = ["annotation", "captioning", "generation", "perturbation", "questions"]


def by_distance(messages):
    true, given = (
        re.search(r"CL:\d+", asked(messages[-1]["content"], f))[0] for f in ("Reference", "Automatic")
    )
    return f"[Score: {max(0, 5 - ontology.distance(true, given) // 2)}]"


def test_correlation_with_the_ontology_tells_judges_apart(cells):
    result = bench.arena(plain, judge=[by_distance, scattered], tasks="CTA", data=cells, limit=150)
    rho = bench.judge_ontology_correlation(result).set_index(["judge", "answers"])["spearman"]
    assert rho["function:by_distance", "judged"] > 0.9
    assert abs(rho["function:scattered", "judged"]) < 0.25

    agreement = bench.judge_agreement(result).iloc[0]
    grades = (
        result.verdicts.query("not by_rule").pivot(index="id", columns="judge", values="score").astype(int)
    )
    first, second = grades.to_numpy().T
    kappa = cohen_kappa_score(first, second, labels=range(6), weights="quadratic")
    assert agreement["kappa"] == pytest.approx(kappa)
    assert agreement["same"] == pytest.approx(100 * (first == second).mean())
    assert agreement["difference"] == pytest.approx(20 * (first - second).mean())


def test_length_bias_is_found(cells):
    def wordy(messages):
        return f"[Captioning: {'very ' * (len(messages[0]['content']) % 30)}]"

    def impressed(messages):
        return f"[Score: {messages[-1]['content'].rpartition('Candidate')[2].count('very') // 5}]"

    result = bench.arena(wordy, judge=[impressed, scattered], tasks="CC", data=cells[:80])
    biased, fair = bench.judge_length_bias(result).itertuples()
    assert biased.spearman > 0.9 and biased.longer > biased.shorter + 40
    assert abs(fair.spearman) < 0.3


def test_checks_say_what_they_need(treg):
    unjudged = bench.arena(plain, data=treg)
    for check in (bench.judge_ontology_correlation, bench.judge_length_bias, bench.arena_leaderboard):
        with pytest.raises(ValueError, match="judge"):
            check(unjudged)
    with pytest.raises(ValueError, match="two judges"):
        bench.judge_agreement(bench.arena(plain, judge=scattered, data=treg))


@pytest.fixture(scope="module")
def rivals(released):
    """Two models on items of varied difficulty, one always a grade better."""

    def judge(messages):
        prompt = messages[-1]["content"]
        return f"[Score: {len(asked(prompt, 'True answer')) % 5 + ('Splendid' in prompt)}]"

    return {
        name: bench.arena(saying(name), judge=judge, data=released, limit=8)
        for name in ("Poor $x$", "Splendid")
    }


def test_pairing_finds_a_gap_that_the_intervals_hide(rivals, treg):
    worse, better = rivals.values()
    assert (better.scores["score_low"] < worse.scores["score_high"]).any()
    gaps = better.versus(worse)
    assert gaps["difference_low"].tolist() == pytest.approx([20] * 5 + [100])
    assert gaps["n"].tolist() == [8] * 5 + [40]
    with pytest.raises(ValueError, match="different judges"):
        better.versus(bench.arena(plain, judge=scattered, data=treg))


def test_leaderboard(rivals):
    table = bench.arena_leaderboard(rivals)
    assert table["model"].tolist()[:3] == ["Splendid", "Poor $x$", "Kimi-K2"]
    assert table["note"][0] == "a sample"
    assert table["total"][0] == pytest.approx(rivals["Splendid"].total["score"])
    complete = table.dropna(subset="total")
    assert complete[TASKS].sum(axis=1).tolist() == pytest.approx(complete["total"].tolist(), abs=0.011)


def test_plot(rivals):
    figure, ax = plt.subplots()
    assert leaderboard(bench.arena_leaderboard(rivals), published=False, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "Splendid (a sample)",
        "Poor $x$ (a sample)",
    ]
    assert [bars[0].get_width() for bars in ax.containers] == pytest.approx(
        rivals["Splendid"].scores["score"].tolist()
    )
    other = leaderboard(rivals)
    assert len(other.get_yticklabels()) == 9
    plt.close(figure)
    plt.close(other.figure)


def test_command(released, server, tmp_path, capsys):
    server.reply = lambda call: "[Score: 3]" if call.body["model"] == "judge" else "=1+1"
    files = {name: tmp_path / f"{name}.csv" for name in ("out", "items", "metrics", "leaderboard")}
    models = ["--llm", "first", "--llm", "second", "--base-url", server.url]
    judge = ["--judge", "judge", "--judge-base-url", server.url]
    outputs = [f"--{name}={path}" for name, path in files.items()]
    assert not main(["bench", "arena", f"--data={released}", "--limit=2", *models, *judge, *outputs])
    assert "Kimi-K2" in capsys.readouterr().out
    tables = {name: pd.read_csv(path) for name, path in files.items()}
    assert tables["out"].query("task == 'total'")["score"].tolist() == [300, 300]
    assert tables["items"]["answer"].tolist() == ["'=1+1"] * 20
    assert set(tables["metrics"]["task"]) == set(TASKS)
    assert tables["leaderboard"]["model"].tolist()[:2] == ["openai:first", "openai:second"]


def test_command_without_a_key(released, tmp_path, capsys):
    assert not main(["bench", "arena", f"--data={released}", "--limit=3"])
    assert "hierarchical_f1" in capsys.readouterr().out
    assert main(["bench", "arena", f"--data={tmp_path}"])
    assert "cell_sentences_fixed.jsonl is missing" in capsys.readouterr().err
