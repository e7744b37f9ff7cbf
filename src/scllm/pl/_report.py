"""One HTML file that holds a whole result."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from scllm import __version__
from scllm._utils.errors import listing
from scllm._utils.files import StrPath, atomic
from scllm.annotation.methods import methods_paragraph
from scllm.annotation.options import check_count, check_text
from scllm.annotation.verdict import FAILED, MANUAL, NO_TYPE, OK
from scllm.get._container import Data
from scllm.get._result import DEFAULT_KEY, Result
from scllm.knowledge import ontology
from scllm.llm._usage import format_cost
from scllm.pl import _embedding
from scllm.pl._candidates import leading, percent
from scllm.pl._flags import flags_of
from scllm.pl._labels import NO_LABEL, Labelled, default_colours

_TEMPLATES = Path(__file__).with_name("templates")
_TEXT = ["label", "ontology_id", "ontology_name", "status", "rationale", "markers", "flags"]
_NUMBERS = ["confidence", "n_cells"]
_N_GENES, _N_CANDIDATES = 10, 5
_LOW_CONFIDENCE = 0.5
_MAX_CELLS = 1_000_000


def report(
    data: "Data | pd.DataFrame",
    path: StrPath,
    *,
    key: str = DEFAULT_KEY,
    mod: str | None = None,
    title: str = "Cell-type annotation",
    basis: str | None = None,
    max_cells: int = 20_000,
) -> None:
    """Write a result as one HTML file, to read, print or send to a colleague.

    It has the embedding, a searchable table of the clusters with their reasons, evidence, candidates
    and flags, the usage, and a methods paragraph. It makes no network requests, and holds no cell
    names and no expression of single cells.

    Parameters
    ----------
    data
        An AnnData or MuData that was annotated, or the table from :func:`scllm.tl.annotate_markers`.
    path
        The file to write, ending in `.html`. An existing one is replaced.
    key
        The `key_added` of the run.
    mod
        The modality, if several hold `key`.
    title
        The heading of the page.
    basis
        An embedding in `.obsm`. By default the first there is of UMAP, t-SNE, ForceAtlas and PCA.
    max_cells
        The most cells to draw. They are chosen at random, with some from every cluster.

    Examples
    --------
    >>> scllm.pl.report(adata, "pbmc.html", title="PBMC, donor 1")
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in {".html", ".htm"}:
        raise ValueError(f"The report's name must end in '.html', unlike {path.name!r}.")
    check_text("title", title)
    check_text("basis", basis)
    check_count("max_cells", max_cells, _MAX_CELLS)
    if isinstance(data, pd.DataFrame):
        result, drawing = _of_table(data), None
        table = result.clusters
    else:
        labelled = Labelled.of(data, key, mod)
        result, table = labelled.result, labelled.table
        drawing = _embedding.draw(labelled, basis, max_cells)
    clusters = _clusters(table, result)
    assets = {kind: (_TEMPLATES / f"report.{kind}").read_text("utf-8") for kind in ("css", "js")}
    page = _template().render(
        title=title,
        clusters=clusters,
        labels=_labels(clusters),
        flags=Counter(flag for cluster in clusters for flag in cluster["flags"]),
        n_cells=sum(cluster["n_cells"] or 0 for cluster in clusters),
        drawing=drawing,
        params=result.params,
        usage=_usage(result.usage) if result.params.get("llm") else {},
        methods=methods_paragraph(result.params, result.clusters) if result.params else None,
        assets=assets,
    )
    with atomic(path) as draft:
        draft.write_text(page, "utf-8", errors="replace", newline="\n")


def _of_table(table: pd.DataFrame) -> Result:
    """Read a plain cluster table, which has lost its `.attrs` if it came from a file."""
    params, usage = table.attrs.get("params", {}), table.attrs.get("usage", {})
    table = table.set_index("cluster") if "cluster" in table else table
    if missing := [name for name in ("label", "status") if name not in table]:
        raise ValueError(
            f"The table lacks {listing(missing)}. Pass the cluster table that `tl.annotate_markers` returns."
        )
    if table.empty:
        raise ValueError("The cluster table has no rows.")
    shown = [NO_LABEL if pd.isna(label) else str(label) for label in table["label"]]
    colours = default_colours([label for label in dict.fromkeys(shown) if label != NO_LABEL])
    table = table.reindex(columns=[*_TEXT, *_NUMBERS]).assign(shown=shown, colour=[colours[s] for s in shown])
    nothing = pd.DataFrame({"cluster": []})
    return Result(params, usage, table, nothing, nothing)


def _clusters(table: pd.DataFrame, result: Result) -> list[dict[str, Any]]:
    """Return all that the page says of each cluster. Missing values become `None`."""
    proposed, evidence = (
        dict(list(part.groupby("cluster"))) for part in (result.candidates, result.evidence)
    )
    replaced = {} if result.replaced is None else _plain(result.replaced).to_dict("index")
    clusters = []
    for row in _plain(table).itertuples():
        flags = flags_of(row.flags)
        unsure = row.confidence is not None and row.confidence < _LOW_CONFIDENCE
        genes = _evidence(evidence[row.Index]) if row.Index in evidence else []
        clusters.append(
            row._asdict()
            | {
                "name": str(row.Index),
                "flags": flags,
                "markers": str(row.markers).split(", ") if row.markers else [],
                "typed": row.status in {OK, MANUAL},
                "unsure": unsure,
                "review": row.status in {NO_TYPE, FAILED}
                or (row.status != MANUAL and (unsure or bool(flags))),
                "evidence": genes,
                "candidates": leading(proposed.get(row.Index), row, _N_CANDIDATES),
                "replaced": replaced.get(row.Index),
            }
        )
    return clusters


def _evidence(genes: pd.DataFrame) -> list[Any]:
    """Return the best markers that support the label, and then the best others."""
    best = genes.sort_values("supports", ascending=False, kind="stable").head(_N_GENES)
    return list(_plain(best).itertuples())


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), None)


def _labels(clusters: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each label with its size, in cells or else in clusters, largest first."""
    labels: dict[str, dict[str, Any]] = {}
    for cluster in clusters:
        entry = {"name": cluster["shown"], "colour": cluster["colour"], "typed": cluster["typed"], "size": 0}
        labels.setdefault(cluster["shown"], entry)["size"] += cluster["n_cells"] or 1
    return sorted(labels.values(), key=lambda label: -label["size"])


def _usage(usage: Mapping[str, float]) -> dict[str, str]:
    counts = {
        "requests": "Requests",
        "cached": "Cached replies",
        "prompt_tokens": "Prompt tokens",
        "completion_tokens": "Completion tokens",
        "seconds": "Seconds",
    }
    rows = {words: f"{usage[name]:,.0f}" for name, words in counts.items() if name in usage}
    return rows | ({"Cost": format_cost(usage["cost"])} if "cost" in usage else {})


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "sha256": lambda text: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(),
        "number": "{:,.0f}".format,
        "percent": percent,
        "term_url": lambda term: ontology.url(term) if re.fullmatch(r"CL:\d{7}", str(term)) else None,
    }
    constants = {"version": __version__, "size": _embedding.SIZE, "low_confidence": _LOW_CONFIDENCE}
    return environment.get_template("report.html", globals=constants)
