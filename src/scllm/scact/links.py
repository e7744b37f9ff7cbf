"""Links from peaks to genes, from annotations, tables, GTF files or bundled coordinates."""

import csv
import re
import zlib
from collections.abc import Sequence
from gzip import BadGzipFile
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from scllm._utils.errors import listing
from scllm._utils.files import StrPath
from scllm._utils.tables import find_column, find_table, heading, read_rows
from scllm.knowledge.genes import coordinates, spelling
from scllm.scact.inputs import Accessibility
from scllm.scact.peaks import CHROM, incidence, intervals, overlaps, parse_peak, parse_peaks

Links: TypeAlias = StrPath | pd.DataFrame

UPSTREAM = 2000
MIN_LINKED_GENES = 10
HOW_TO_LINK = (
    "pass `genome='hg38'` or `'mm39'`, or `links=` with a GTF file, a table of gene coordinates, or a "
    "column of the peaks' `.var`"
)

_SYMBOL = (
    *("symbol", "genesymbol", "genesymbols", "genename", "genenames", "externalgenename", "hgncsymbol"),
    *("mgisymbol", "featurename", "gene", "genes", "nearestgene"),
)
_ID = ("geneid", "geneids", "ensgene", "ensemblid", "ensemblgeneid", "genestableid")
_MINUS, _PLUS = ("-", "−", "–", "-1", "-1.0"), ("+", "1", "+1", "1.0")


def find_links(atac: Accessibility, links: Links | None, genome: str | None) -> pd.DataFrame | None:
    """Return one row per link, with the `peak`'s column number and the gene's `symbol` and `id`.

    Without `links` or `genome`, use what the object holds, and return `None` if that is nothing.
    """
    if links is not None and genome is not None:
        raise ValueError("Pass either `links` or `genome`, not both.")
    if genome is not None:
        return _from_table(coordinates(genome), atac.peaks)
    if isinstance(links, pd.DataFrame):
        return _from_table(links, atac.peaks)
    if isinstance(links, str) and links in atac.var:
        return _link(np.arange(len(atac.var)), _gene_names(atac.var[[links]].set_axis(["symbol"], axis=1)))
    if links is not None:
        if not Path(links).is_file():
            raise FileNotFoundError(
                f"`links` is neither a file nor a column of the peaks' `.var`: {str(links)!r}. "
                f"The columns are {listing(atac.var.columns)}. Name a genome build with `genome=`."
            )
        return _from_table(_read(Path(links)), atac.peaks)
    if atac.annotation is not None:
        return _from_table(atac.annotation, atac.peaks)
    # 10x files repeat each peak's own name in `gene_ids`, so only columns of symbols count.
    if (column := find_column(atac.var.columns, _SYMBOL)) is not None:
        return find_links(atac, atac.var.columns[column], None)
    return None


def link_matrix(links: pd.DataFrame, n_peaks: int, genes: pd.DataFrame) -> csr_array:
    """Return peaks × genes, matching the links to a `.var` table by symbol or Ensembl id."""
    known = _positions(genes)
    found = np.array(
        [
            known.get(_key(i), known.get(_key(s), -1))
            for s, i in zip(links["symbol"], links["id"], strict=True)
        ]
    )
    if (n_genes := len(np.unique(found[found >= 0]))) < MIN_LINKED_GENES:
        raise ValueError(
            f"Only {n_genes} measured genes are linked to a peak. The links name "
            f"{listing(links['symbol'].unique(), 3)}; the RNA has {listing(genes.index, 3)}. "
            "Check the species, the genome build and the kind of gene name."
        )
    return incidence(links["peak"].to_numpy()[found >= 0], found[found >= 0], (n_peaks, len(genes)))


def choose_genes(var: pd.DataFrame, genes: Sequence[str] | None) -> np.ndarray:
    """Return the positions of genes named by symbol or Ensembl id, or of all genes."""
    if genes is None:
        return np.arange(len(var))
    names = [genes] if isinstance(genes, str) else list(genes)
    exact = {name: position for position, name in enumerate(var.index)}
    known = {} if exact.keys() >= set(names) else _positions(var)
    found = {name: exact.get(name, known.get(_key(name))) for name in names}
    if missing := [name for name, position in found.items() if position is None]:
        raise ValueError(
            f"These are not among the {len(var):,} genes that can be translated: {listing(missing)}."
        )
    if not found:
        raise ValueError("`genes` is empty.")
    return np.array(list(dict.fromkeys(found.values())))


def name_columns(var: pd.DataFrame) -> pd.DataFrame:
    """Keep only the columns of `.var` that name genes, as plain text."""
    kept = [name for name in var.columns if heading(name) in _SYMBOL + _ID]
    columns = {name: _text(var[[name]], [heading(name)]).to_list() for name in kept}
    return pd.DataFrame(columns, index=var.index.to_list())


def _positions(var: pd.DataFrame) -> dict[str, int]:
    names = _gene_names(var.reset_index(drop=True))
    known: dict[str, int] = {}
    for column in (var.index, names["symbol"], names["id"]):
        for position, name in enumerate(column):
            known.setdefault(_key(name), position)
    known.pop("", None)
    return known


def _key(name: object) -> str:
    return re.sub(r"^(ENS[A-Z]*G\d+)-\d+$", r"\1", spelling(str(name)))


def _text(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    if (column := find_column(table.columns, names)) is None:
        return pd.Series("", index=table.index, dtype=object)
    cells = ["" if pd.isna(cell) else str(cell).strip() for cell in table.iloc[:, column]]
    return pd.Series(cells, index=table.index, dtype=object).replace(["NA", "nan", "."], "")


def _gene_names(table: pd.DataFrame) -> pd.DataFrame:
    symbol, gene_id = _text(table, _SYMBOL), _text(table, _ID)
    return pd.DataFrame({"symbol": symbol.where(symbol != "", gene_id), "id": gene_id})


def _link(peak: np.ndarray, names: pd.DataFrame) -> pd.DataFrame:
    # Cell Ranger lists a peak's genes in one cell.
    links = names.assign(peak=peak, symbol=[re.split(r"\s*[;,]\s*", cell) for cell in names["symbol"]])
    links = links.explode("symbol")
    links = links[links["symbol"] != ""].drop_duplicates().reset_index(drop=True)
    if links.empty:
        raise ValueError("The links tie no peak to a gene. Check the genome build and the chromosome names.")
    return links


def _from_table(table: pd.DataFrame, peaks: pd.DataFrame) -> pd.DataFrame:
    table = table.reset_index(allow_duplicates=True)
    regions = intervals(table)
    if regions is None and (column := find_column(table.columns, ("peak", "peaks", "region"))) is not None:
        named = table.iloc[:, column].astype(object).map(str)
        named = named[[parse_peak(name) is not None for name in named]]
        regions = parse_peaks(pd.Index(named)).set_axis(named.index) if len(named) else None
    if regions is None or find_column(table.columns, _SYMBOL + _ID) is None:
        raise ValueError(
            "A table of links needs a `gene` column, and either `peak` or `chrom`, `start`, `end` and "
            f"`strand`. This one has {listing(table.columns[1:])}."
        )
    table = table.loc[regions.index]
    strand = _text(table, ("strand",))
    regions["start"] = (regions["start"] - UPSTREAM * strand.isin(_PLUS)).clip(lower=0)
    regions["end"] += UPSTREAM * strand.isin(_MINUS)
    peak, row = overlaps(peaks, regions)
    return _link(peak, _gene_names(table).iloc[row])


def _read(path: Path) -> pd.DataFrame:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in {".gtf", ".gff", ".gff3"}:
        return _read_gtf(path)
    rows = read_rows(path)
    table = find_table(
        rows, lambda row: None not in (find_column(row, _SYMBOL + _ID), find_column(row, (*CHROM, "peak")))
    )
    if table is None and suffix == ".bed":
        columns = ["chrom", "start", "end", "gene", "score", "strand"]
        return pd.DataFrame([dict(zip(columns, row, strict=False)) for row in rows])
    if table is None:
        raise ValueError(f"{path} has no header with a `gene` column and a `chrom` or `peak` column.")
    return table


def _read_gtf(path: Path) -> pd.DataFrame:
    """Read gene records, or the span of each gene's other records in a file that has none."""
    columns = {0: "chrom", 2: "kind", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
    parts = []
    try:
        with pd.read_csv(
            path,
            sep="\t",
            comment="#",
            names=range(9),
            index_col=False,
            dtype=object,
            quoting=csv.QUOTE_NONE,
            chunksize=100_000,
        ) as chunks:
            for chunk in chunks:
                chunk = chunk[list(columns)].rename(columns=columns).dropna()
                is_gene = chunk["kind"].str.endswith("gene")
                part = chunk[is_gene] if is_gene.any() else chunk
                attribute = part.pop("attributes").str.extract
                part = part.assign(
                    symbol=attribute(r'\b(?:gene_name|gene|Name)[ =]"?([^";]+)', expand=False),
                    gene_id=attribute(r'\bgene_id[ =]"?([^";]+)', expand=False),
                )
                parts.append(part.astype({"start": int, "end": int}).fillna({"symbol": "", "gene_id": ""}))
        genes = pd.concat(parts).groupby(["chrom", "strand", "symbol", "gene_id"], as_index=False)
    except (ValueError, EOFError, BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a readable GTF file: {error}") from error
    if not len(genes):
        raise ValueError(f"{path} has no GTF records, which are lines of nine tab-separated fields.")
    return genes.agg({"start": "min", "end": "max"})
