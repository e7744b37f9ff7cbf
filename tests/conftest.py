import os
from pathlib import Path

import anndata
import pytest
from hypothesis import settings
from loopback import Server

import scllm

SHARED = Path(os.environ.get("SCLLM_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
# Workers that each start a thread per core would slow each other down many times over.
if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("NLTK_DATA", str(SHARED / "nltk_data"))

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real public data, which CI must have."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("SCLLM_TEST_DATA") else pytest.skip)(f"No test data in {SHARED}")
    return SHARED


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Give each test its own cache, and no real key."""
    monkeypatch.setenv("SCLLM_CACHE_DIR", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("OPENAI_", "AZURE_OPENAI_", "OLLAMA_")):
            monkeypatch.delenv(name)
    return tmp_path / "cache"


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def smollm():
    """A small real chat model, with short replies."""
    pytest.importorskip("transformers")
    return scllm.llm.Transformers("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=64)


@pytest.fixture(scope="session")
def _pbmc(shared):
    return anndata.read_h5ad(shared / "cells/pbmc3k.h5ad")


@pytest.fixture
def pbmc(_pbmc):
    """Counts of 2,638 blood cells, with nine types in `cell_type` and as numbers in `leiden`."""
    adata = _pbmc.copy()
    adata.obs["leiden"] = adata.obs["cell_type"].cat.rename_categories(list("012345678"))
    return adata
