"""The layouts of marker tables, each turned into one long table.

Its columns are `cluster`, `gene` and whichever of `STATISTICS` the layout has.
"""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from scllm._utils.tables import MAX_TITLE_ROWS, Rows, find_column, heading
from scllm.knowledge import genes
from scllm.markers.spreadsheet import numbers

_CLUSTER = (
    *("cluster", "clusters", "clusterid", "clustername", "group", "groups", "seuratclusters", "leiden"),
    *("louvain", "ident", "identity", "celltype", "population"),
)
_GENE = (
    *("gene", "genesymbol", "symbol", "genename", "genenames", "featurename", "names", "genes", "feature"),
    *("features", "markers", "marker", "markergenes", "markergene", "topgenes", "topmarkers", "genelist"),
    *("name", "geneid", "featureid", "ensemblid"),
)
STATISTICS = {
    "score": ("scores", "score", "statistic", "stat", "zscore", "weight"),
    "rank": ("rank",),
    "p": (
        "pval",
        "pvals",
        "pvalue",
        "pvaladj",
        "pvalsadj",
        "padj",
        "adjustedpvalue",
        "adjpval",
        "fdr",
        "qval",
    ),
    "change": (
        *("avglog2fc", "avglogfc", "logfoldchanges", "log2foldchange", "logfoldchange", "log2fc", "logfc"),
        *("avgdiff", "lfc"),
    ),
    "fraction": ("pct1", "pctnzgroup", "pctin", "pts"),
    "fraction_rest": ("pct2", "pctnzreference", "pctout", "ptsrest"),
}
# How scanpy's wide export, Cell Ranger and Loupe end the heading of each cluster's columns.
_WIDE = {
    role: re.compile(rf"(.+?)(?:{suffix})", re.IGNORECASE)
    for role, suffix in {
        "gene": "[ _]n(?:ames)?",
        "score": "[ _]s(?:cores)?|[ ._]weight",
        "p": "[ _]p(?:vals(?:.adj)?)?|(?:.adjusted)?[ ._]p.value",
        "change": "[ _]l(?:ogfoldchanges)?|.log2.fold.change",
    }.items()
}


def is_header(cells: Sequence[str]) -> bool:
    """Tell whether a row heads a table with a named gene column, or with statistics."""
    named = [find_column(cells, names) is not None for names in (_GENE, _CLUSTER, *STATISTICS.values())]
    return sum(named) >= 2 or bool(_wide_columns(cells))


def _wide_columns(cells: Sequence[str]) -> dict[str, dict[str, int]]:
    clusters: dict[str, dict[str, int]] = {}
    for i, cell in enumerate(cells):
        for role, pattern in _WIDE.items():
            if found := pattern.fullmatch(cell):
                clusters.setdefault(found[1], {}).setdefault(role, i)
    has_genes = find_column(cells, _GENE) is not None or any("gene" in roles for roles in clusters.values())
    # One lone match, such as "adjusted p-value", is an ordinary column.
    is_wide = has_genes and sum(map(len, clusters.values())) > 1 and find_column(cells, _CLUSTER) is None
    return clusters if is_wide else {}


def from_headed(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Read a table that :func:`is_header` accepts. Without a cluster column it is one cluster, `name`."""
    gene_column = find_column(table.columns, _GENE)
    if wide := _wide_columns(list(table.columns)):
        parts = []
        for cluster, columns in wide.items():
            columns = columns if gene_column is None else {"gene": gene_column} | columns
            if "gene" not in columns or (part := _select(table, columns)).empty:
                raise ValueError(f"the cluster {cluster!r} has no genes")
            parts.append(part.assign(cluster=cluster))
        return pd.concat(parts)
    roles = {
        role: find_column(table.columns, names) for role, names in {"cluster": _CLUSTER, **STATISTICS}.items()
    }
    if gene_column is None:
        # R and pandas write row names first, under no heading or a made-up one.
        if not _are_genes(table.iloc[:50, 0]):
            raise ValueError("it has no column of genes. Head one `gene`")
        gene_column = 0
    long = _select(table, {"gene": gene_column} | {role: i for role, i in roles.items() if i is not None})
    if "cluster" in long:
        return long
    if long["gene"].duplicated().mean() > 0.05:
        raise ValueError("its genes repeat, but no column names their clusters. Head that column `cluster`")
    return long.assign(cluster=name)


def _select(table: pd.DataFrame, roles: dict[str, int]) -> pd.DataFrame:
    # Notes and totals below a table name no gene.
    table = table[table.iloc[:, roles["gene"]].notna() & (table.iloc[:, roles["gene"]] != "")]
    return pd.DataFrame(
        {
            role: numbers(table.iloc[:, i]) if role in STATISTICS else table.iloc[:, i]
            for role, i in roles.items()
        }
    )


def _are_genes(cells: Iterable[object]) -> bool:
    names = [name for cell in cells for name in genes.split_names(str(cell))][:200]
    found = genes.resolve(names, genes.infer_species(names))
    return 2 * sum(gene.known or gene.kind == "unnamed" for gene in found) > len(names)


def from_grid(rows: Rows) -> pd.DataFrame:
    """Read genes without statistics: a cluster in each column, or in each row after its name."""
    start = next((i for i, row in enumerate(rows[:MAX_TITLE_ROWS]) if _are_genes(row[1:])), None)
    if start is None:
        raise ValueError("no clusters and genes were found. Head their columns `cluster` and `gene`")
    body, above = rows[start:], rows[start - 1] if start and any(rows[start - 1][1:]) else []
    firsts = [row[0] for row in body]
    numbered = all(first.isdigit() for first in firsts)
    heads_rows = above and (
        heading(above[0]) in _CLUSTER or re.fullmatch(r"(gene|marker|top)\d+", heading(above[1]))
    )
    if above and not heads_rows and (numbered or _are_genes(firsts)):
        above = [""] * (len(body[0]) - len(above)) + above
        pairs = [
            (name, row[i]) for i, name in enumerate(above) if i >= numbered for row in body if i < len(row)
        ]
    elif not above and not numbered and all(_are_genes([first]) for first in firsts[:20]):
        raise ValueError("it names no clusters. Put each cluster's name before or above its genes")
    else:
        pairs = [(row[0], cell) for row in body for cell in row[1:]]
    return pd.DataFrame([pair for pair in pairs if pair[1]], columns=["cluster", "gene"])
