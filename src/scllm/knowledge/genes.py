"""Gene names: Ensembl ids, aliases, mangled spellings, and mouse–human orthologs."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from scllm.knowledge.tables import read_table

_SPECIES = {
    **dict.fromkeys(["human", "homo sapiens", "hs", "hsapiens", "h. sapiens"], "human"),
    **dict.fromkeys(["mouse", "mus musculus", "mm", "mmusculus", "m. musculus", "murine"], "mouse"),
}
_GENOMES = {"hg38": "human", "grch38": "human", "mm39": "mouse", "grcm39": "mouse"}
_ENSEMBL = re.compile(r"ENS(MUS)?G\d{11}")
_GENOME_PREFIX = re.compile(r"^(HG\d\d|GRC[HM]\d\d|MM\d\d?)(-\d{4}-A)?-+")
# R puts an X before a leading digit; R and anndata number repeated names.
_DECORATION = re.compile(r"^X(?=\d)|-\d{1,2}$")
_UNNAMED = re.compile(
    r"(ENS(MUS)?G\d+|LOC\d+|LINC\d{5}|GM\d{3,}|[A-Z]{1,2}\d{5,6}|X?[0-9A-Z]\d{6}[A-Z]\d\dRIK\d?"
    r"|(RP\d{1,2}|CT[A-D]|CH\d+|GS\d|KB|LA16C|LL[0-9A-Z]+|XX[A-Z]*|WI2)-[0-9A-Z]*\d[A-Z]+\d+)(--[A-Z])?(-\d+)*$"
)
_RIBOSOMAL = re.compile(r"(RP[LS]\d+[ALXY]?\d?|RPL36AL|RPLP\d|RPSA|FAU|UBA52)(P\d+|-PS\d*|-RS\d*|RT)?$")
_MITOCHONDRIAL = re.compile(r"MT-|MTRNR2L")
# Nuclear transcripts that track cell damage and sex rather than type.
_TECHNICAL = frozenset({"MALAT1", "NEAT1", "XIST"})


class Gene(NamedTuple):
    """What is known about one feature name."""

    symbol: str
    """The current symbol in the gene's own species, or the name as given if it is not recognised."""
    key: str
    """The name in the atlas: the upper-cased human symbol or ortholog, else the gene's own."""
    known: bool
    kind: str
    """Empty for a gene that may mark a cell type, else the reason that it does not."""
    written: str
    """The name as given, unless it was an id or was mangled."""


class _Names:
    """One species' symbols."""

    def __init__(self, species: str) -> None:
        table = read_table(f"symbols_{species}.tsv.gz")
        self.species = species
        self.symbols: list[str] = table["symbol"].to_list()
        self.human: list[str] = table["human"].to_list()
        self.pseudogene: list[str] = table["pseudogene"].to_list()
        self.rows = {
            name: row for row, cell in enumerate(table["aliases"].to_list()) for name in cell.split()
        }
        self.rows.update(zip(map(spelling, self.symbols), range(len(table)), strict=True))
        self.lookup = lru_cache(maxsize=1 << 18)(self._lookup)

    @cached_property
    def ids(self) -> dict[str, str]:
        table = read_table(f"loci_{self.species}.tsv.gz", ["gene_id", "symbol"])
        return dict(zip(table["gene_id"].to_list(), table["symbol"].to_list(), strict=True))

    def _lookup(self, name: str) -> Gene:
        text = spelling(name)
        row = self.rows.get(text)
        as_given = row is not None and ("." not in name and "_" not in name)
        if row is None:
            text = _GENOME_PREFIX.sub("", text)
            if (match := _ENSEMBL.search(text)) and match[0] in self.ids:
                name = self.ids[match[0]]
                text = spelling(name)
            row = self.rows.get(text)
            if row is None and not _UNNAMED.match(text):
                row = self.rows.get(_DECORATION.sub("", text))
        if row is None:
            return Gene(name, text, False, _kind(text), name)
        symbol = self.symbols[row]
        kind = _kind(symbol.upper()) or ("pseudogene" if self.pseudogene[row] == "1" else "")
        return Gene(symbol, (self.human[row] or symbol).upper(), True, kind, name if as_given else symbol)


_names = cache(_Names)


def _kind(text: str) -> str:
    if _MITOCHONDRIAL.match(text):
        return "mitochondrial"
    if _RIBOSOMAL.match(text):
        return "ribosomal"
    if _UNNAMED.match(text):
        return "unnamed"
    return "technical" if text in _TECHNICAL else ""


def spelling(name: str) -> str:
    """Reduce a name to what survives upper-casing and the renaming that R and Seurat do."""
    return name.strip().upper().replace(".", "-").replace("_", "-")


def split_names(text: str) -> list[str]:
    """Split a typed or pasted list of genes."""
    return re.findall(r"[^\s,;|\[\]()'\"]+", text)


def species_name(species: str) -> str:
    """Return `"human"` or `"mouse"` for their usual names, and any other species as it is."""
    return _SPECIES.get(species.strip().lower().replace("_", " "), species.strip())


def infer_species(names: Sequence[str] | np.ndarray) -> str:
    """Tell whether gene names are closer to human or to mouse, even when upper-cased."""
    sample = list(names[:: max(1, len(names) // 1000)])
    mouse_style = sum("ENSMUSG" in name or (name[:1].isupper() and name[1:2].islower()) for name in sample)
    if 2 * mouse_style > len(sample):
        return "mouse"
    human = resolve(sample, "human")
    if sum(not gene.known and gene.kind != "unnamed" for gene in human) < max(2, 0.03 * len(sample)):
        return "human"
    mouse = resolve(sample, "mouse")
    return "mouse" if sum(gene.known for gene in mouse) > sum(gene.known for gene in human) else "human"


def resolve(names: Iterable[str], species: str) -> list[Gene]:
    """Identify genes by symbol, alias or Ensembl id. Other species are matched by human symbols."""
    return list(map(_names("mouse" if species == "mouse" else "human").lookup, names))


def recognised(genes: Iterable[Gene]) -> tuple[int, int]:
    """Count the recognised genes, and all genes but the clone names that no nomenclature lists."""
    flags = [gene.known for gene in genes if gene.known or gene.kind != "unnamed"]
    return sum(flags), len(flags)


@cache
def states() -> dict[str, str]:
    """Return, by atlas key, the genes that show a state any cell can be in, with that state."""
    return {gene: row.state for row in read_table("states.tsv").itertuples() for gene in row.genes.split()}


def coordinates(genome: str) -> pd.DataFrame:
    """Return the bundled GENCODE genes of a build: id, symbol, chromosome, start, end and strand."""
    if genome.lower() not in _GENOMES:
        raise ValueError(
            f"No gene coordinates are bundled for {genome!r}, only for hg38 (GRCh38) and mm39 (GRCm39). "
            "Provide a GTF file or a table of coordinates for your build."
        )
    table = read_table(f"loci_{_GENOMES[genome.lower()]}.tsv.gz")
    return table[table["chrom"] != ""].astype({"start": int, "end": int}).reset_index(drop=True)
