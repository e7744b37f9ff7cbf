"""The saved model: a NumPy archive of plain arrays and one JSON document, which runs no code."""

import json
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from numpy.lib.npyio import NpzFile

from scllm._utils.files import StrPath, atomic
from scllm.scact.fitted import Fitted
from scllm.scact.networks import Network, Shape
from scllm.scact.shortcut import Shortcut

FORMAT = "scllm.scact"
FORMAT_VERSION = 1


def write(model: Fitted, path: StrPath) -> None:
    """Write the file whole or not at all."""
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "shape": model.shape._asdict(),
        "record": model.record,
        "peaks": model.peaks.to_dict("list"),
        "gene_names": model.genes.index.to_list(),
        "genes": model.genes.to_dict("list"),
    }
    arrays: dict[str, Any] = {
        "document": np.frombuffer(json.dumps(document).encode(), np.uint8),
        "gene_means": model.gene_means,
        "loadings": model.loadings,
        "axes": model.axes,
        **{f"shortcut.{name}": array for name, array in vars(model.shortcut).items()},
        **{f"network.{name}": tensor.numpy() for name, tensor in model.network.state_dict().items()},
    }
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read(path: StrPath) -> Fitted:
    """Read a file of this or any earlier format version."""
    try:
        with Path(path).open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
            document = json.loads(arrays["document"].tobytes())
            if (version := document["format_version"]) <= FORMAT_VERSION:
                return _restore(document, arrays)
    except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is not a model that `ScACT.save` wrote, or it is damaged.") from error
    raise ValueError(
        f"{path} has format version {version}, and this scllm reads {FORMAT_VERSION}. Upgrade it."
    )


def _restore(document: dict[str, Any], arrays: NpzFile) -> Fitted:
    shape = Shape(**document["shape"])
    # On the meta device, building the layers takes no memory and draws no random numbers.
    with torch.device("meta"):
        network = Network(shape)
    weights = {name: torch.from_numpy(arrays[f"network.{name}"]) for name in network.state_dict()}
    network.load_state_dict(weights, assign=True)
    genes = pd.DataFrame(document["genes"], index=document["gene_names"])
    return Fitted(
        peaks=pd.DataFrame(document["peaks"]),
        genes=genes.astype(dict.fromkeys(genes.select_dtypes(float), np.float32)),
        gene_means=arrays["gene_means"],
        loadings=arrays["loadings"],
        axes=arrays["axes"],
        shortcut=Shortcut(**{field.name: arrays[f"shortcut.{field.name}"] for field in fields(Shortcut)}),
        shape=shape,
        network=network.eval(),
        record=document["record"],
    )
