"""Peak names, and overlaps between genomic intervals."""

import re

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from scllm._utils.errors import listing, warn
from scllm._utils.tables import find_column

CHROM = ("chrom", "chr", "chromosome", "chromosomename", "chromosomescaffoldname", "seqnames", "seqname")
START = ("start", "chromstart", "genestart", "genestartbp", "startposition", "txstart")
END = ("end", "chromend", "geneend", "geneendbp", "endposition", "txend", "stop")

# Shares of a model's peaks. Peak sets of different builds overlap by chance in about a tenth.
MIN_OVERLAP, GOOD_OVERLAP = 0.25, 0.5
MAX_POSITION = 10**12
MAX_BLOCKS = 32

_POSITION = r"([0-9]{1,12}|[0-9]{1,3}(?:,[0-9]{3}){1,3})"
_PEAK = re.compile(rf"([^\s:]{{1,100}})[-:_.\s]{_POSITION}[-:_.–\s]{_POSITION}")
# UCSC's chrUn_KI270742v1 and Ensembl's KI270742.1 are the same scaffold.
_SCAFFOLD = re.compile(r"(?:^|_)([A-Z]{2}[0-9]{6})(?![0-9])")


def chromosome(name: str) -> str:
    """Reduce a chromosome's name to a form that UCSC, Ensembl and Signac share."""
    name = name.strip().upper().replace("-", "_").removeprefix("CHR")
    if scaffold := _SCAFFOLD.search(name):
        return scaffold[1]
    return "MT" if name == "M" else name


def parse_peak(name: str) -> tuple[str, int, int] | None:
    """Read `chr1:10-20`, `chr1-10-20`, `chr1_10_20` or `1-10-20`; return `None` for anything else."""
    if not (match := _PEAK.fullmatch(name.strip())):
        return None
    chrom, start, end = chromosome(match[1]), int(match[2].replace(",", "")), int(match[3].replace(",", ""))
    return (chrom, start, end) if chrom and start <= end else None


def parse_peaks(names: pd.Index) -> pd.DataFrame:
    """Return the `chrom`, `start` and `end` of each name."""
    parsed = [parse_peak(str(name)) for name in names]
    if bad := [name for name, peak in zip(names, parsed, strict=True) if peak is None]:
        raise ValueError(
            f"{len(bad)} of {len(names)} names are not genomic intervals: {listing(bad, 3)}. Peaks must be "
            "named like 'chr1:100-200', or have the columns `chrom`, `start` and `end` in `.var`."
        )
    return pd.DataFrame(parsed, columns=["chrom", "start", "end"])


def intervals(table: pd.DataFrame) -> pd.DataFrame | None:
    """Read a table's coordinate columns, leaving out rows without a position; `None` if it has none."""
    columns = [find_column(table.columns, names) for names in (CHROM, START, END)]
    if None in columns:
        return None
    chrom, *bounds = (table.iloc[:, column].astype(object).map(str) for column in columns)
    start, end = (pd.to_numeric(bound.str.replace(",", ""), errors="coerce") for bound in bounds)
    found = pd.DataFrame({"chrom": chrom.map(chromosome), "start": start, "end": end})
    return found[(start >= 0) & (start <= end) & (end < MAX_POSITION)].astype({"start": int, "end": int})


def locate(var: pd.DataFrame) -> pd.DataFrame:
    """Return the position of each peak, from its name or else from the columns of `.var`."""
    try:
        return parse_peaks(var.index)
    except ValueError:
        found = intervals(var.reset_index(drop=True))
        if found is None or len(found) < len(var):
            raise
        return found


def arrange(peaks: pd.DataFrame) -> pd.DataFrame:
    """Sort distinct peaks into one `block` per chromosome, with small scaffolds pooled in one more."""
    peaks = peaks.drop_duplicates().sort_values(["chrom", "start", "end"])
    sizes = peaks.groupby("chrom").size().sort_values(ascending=False, kind="stable")
    large = sizes[sizes >= len(peaks) / 500].index[: MAX_BLOCKS - 1]
    block = large.get_indexer(peaks["chrom"])
    peaks = peaks.assign(block=np.where(block < 0, len(large), block))
    return peaks.sort_values("block", kind="stable").reset_index(drop=True)


def overlaps(first: pd.DataFrame, second: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers of all pairs of half-open intervals that share a base."""
    codes = pd.factorize(np.concatenate([first["chrom"].to_numpy(), second["chrom"].to_numpy()]))[0]
    # Laying the chromosomes end to end makes this one search.
    shift = np.split(codes.astype(np.int64) * 2 * MAX_POSITION, [len(first)])
    (start_a, end_a), (start_b, end_b) = (
        (table["start"].to_numpy() + by, np.maximum(table["end"], table["start"] + 1).to_numpy() + by)
        for table, by in zip((first, second), shift, strict=True)
    )
    a1, b1 = _inside(start_a, end_a, start_b)
    b2, a2 = _inside(start_b + 1, end_b, start_a)
    return np.concatenate([a1, a2]), np.concatenate([b1, b2])


def _inside(start: np.ndarray, end: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(points)
    low, high = np.searchsorted(points[order], [start, end])
    counts = high - low
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.repeat(np.arange(len(start)), counts), order[np.repeat(low, counts) + within]


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """Return a matrix that is 1 at the given places, however often they are named."""
    places = (rows.astype(np.int32), columns.astype(np.int32))
    return csr_array((np.ones(len(rows), bool), places), shape=shape).astype(np.float32)


def match(query: pd.DataFrame, reference: pd.DataFrame) -> csr_array:
    """Map query peaks to the identical reference peak, or else to all that they overlap."""
    rows, columns = overlaps(query, reference)
    bounds = ["start", "end"]
    same = (query[bounds].to_numpy()[rows] == reference[bounds].to_numpy()[columns]).all(axis=1)
    keep = same | ~np.isin(rows, rows[same])
    share = len(np.unique(columns[keep])) / len(reference)
    found = f"Only {share:.0%} of the model's {len(reference):,} peaks overlap a peak of the data"
    if share < MIN_OVERLAP:
        raise ValueError(
            f"{found}; {MIN_OVERLAP:.0%} are needed. The data may be on a different genome build or from "
            "another species, or may have been cut to a few peaks."
        )
    if share < GOOD_OVERLAP:
        warn(f"{found}, so the translation is less accurate. Check that both use the same genome build.")
    return incidence(rows[keep], columns[keep], (len(query), len(reference)))
