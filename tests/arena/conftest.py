import shutil

import pytest

import scllm


@pytest.fixture(scope="session")
def released(shared):
    return shared / "sc-arena"


@pytest.fixture(scope="session")
def cells(released):
    return scllm.bench.knowledge_cells(released)


@pytest.fixture
def folder(released, tmp_path):
    """A copy of the released files to change."""
    copy = tmp_path / "data"
    copy.mkdir()
    for path in released.iterdir():
        shutil.copyfile(path, copy / path.name)
    return copy


@pytest.fixture(scope="session")
def treg():
    """The data for one item of each task about cells."""
    sentence = ["MT-CO1", "RPL3", "CD3D", "FOXP3", "IL2RA", "CTLA4"]
    return [
        scllm.bench.KnowledgeCell("regulatory T cell", sentence, "CL:0000815", markers=["FOXP3", "IKZF2"])
    ]
