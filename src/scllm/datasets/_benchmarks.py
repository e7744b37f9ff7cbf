"""The files of the published benchmarks."""

from pathlib import Path


def soar(name: str = "all.csv") -> Path:
    """Download SOAR-RNA, and return the path to pass to :func:`scllm.bench.soar`.

    Parameters
    ----------
    name
        `"all.csv"` for Hou and Ji's 1,130 marker lists with the stored answers of five methods, or
        `"soar_rna.json"` for the SOAR paper's 1,191.
    """
    from scllm.bench._soar_data import fetch

    return fetch(name)


def sc_arena() -> Path:
    """Download SC-Arena's released files, and return the folder to pass to :func:`scllm.bench.arena`."""
    from scllm.bench._arena import fetch

    return fetch()
