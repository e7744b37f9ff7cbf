"""Promises about the package as a whole."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import anndata
import pytest

import scllm
from scllm._utils import errors

NAMESPACES = [scllm.tl, scllm.pl, scllm.get, scllm.bench, scllm.datasets]
FUNCTIONS = [
    function
    for space in NAMESPACES
    for function in (getattr(space, name) for name in space.__all__)
    if inspect.isfunction(function)
]


def test_annotating_loads_nothing_heavy_and_changes_no_global_state():
    script = """
import logging, os, random, sys, warnings
import numpy as np, scanpy
state = lambda: (dict(os.environ), list(logging.root.handlers), list(warnings.filters), random.getstate())
before, loaded = state(), set(sys.modules)
import scllm
scllm.tl.annotate, scllm.get.annotations, scllm.llm.OpenAI, scllm.bench.score
assert state() == before
scllm.tl.annotate(scanpy.datasets.pbmc68k_reduced(), "louvain")
assert not {"torch", "transformers", "lightning", "openai", "nltk"} & (set(sys.modules) - loaded)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_import_and_help_load_no_numerical_library():
    script = "import sys, scllm.cli; scllm.cli._parser(); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_signatures_and_docstrings(function):
    parameters = inspect.signature(function).parameters
    assert sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()) <= 3
    documented = {
        name for line in inspect.getdoc(function).splitlines() for name in re.split(", ", line.lstrip("*"))
    }
    assert set(parameters) - documented == set()


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r'pip install "\.\[local\]"'):
        scllm.llm.Transformers("any/model")


def test_a_result_in_the_released_format_opens_whole():
    """The file is as version 0.1 wrote it, from simulated counts."""
    adata = anndata.read_h5ad(Path(__file__).parent / "data/result_v1.h5ad")
    assert scllm.get.annotations(adata)["label"].to_list() == ["B cell", "Treg", "Unknown"]
    assert "scllm 0.1.0" in scllm.get.methods(adata)
    assert scllm.get.candidates(adata)["label"].iloc[0] == "B cell"
    assert "CD79A" in scllm.get.evidence(adata)["gene"].to_list()
    scllm.tl.relabel(adata, {"1": None})
    assert adata.obs["llm_celltype_broad"].cat.categories.to_list() == ["B cell", "T cell", "Unknown"]
