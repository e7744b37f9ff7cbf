"""Gene identities for the features of a matrix."""

import numpy as np
import pandas as pd

from scllm._utils.errors import listing
from scllm.knowledge import genes
from scllm.knowledge.genes import Gene
from scllm.markers.matrix import Matrix

_NAME_COLUMNS = ("symbol", "name", "gene", "ensembl")


class Features:
    """The features of a matrix, identified as genes."""

    def __init__(
        self,
        matrix: Matrix,
        var: pd.DataFrame,
        *,
        gene_symbols: str | None = None,
        species: str | None = None,
    ) -> None:
        if not matrix.genes.any():
            raise ValueError(
                "The matrix holds no genes, only peaks, antibodies or tags. Choose the RNA modality; "
                "for ATAC data, run `scllm.tl.translate_atac` first."
            )
        names = _names(matrix, var, gene_symbols)
        self.species = genes.species_name(species) if species else genes.infer_species(names[matrix.genes])
        self.genes: list[Gene] = genes.resolve(names, self.species)
        self.all = np.flatnonzero(matrix.genes)
        self.informative = self.all[[not self.genes[i].kind for i in self.all]]
        self.recognised = genes.recognised(self.genes[i] for i in self.all)

    def columns(self, abundance: np.ndarray) -> dict[str, int]:
        """Return each gene's column by atlas key. Of features that share one, the most abundant counts."""
        order = self.all[np.argsort(abundance[self.all], kind="stable")]
        return {self.genes[i].key: i for i in order.tolist()}


def _names(matrix: Matrix, var: pd.DataFrame, gene_symbols: str | None) -> np.ndarray:
    """Return the features' names, from a column if it is named or if the index is not of genes."""
    index = matrix.var.index.to_series().astype(str)

    def read(column: str) -> np.ndarray:
        # `.raw` lacks the columns that were added to `.var` later.
        values = (
            matrix.var[column]
            if column in matrix.var
            else var[column][~var.index.duplicated()].reindex(index)
        )
        values = values.astype("string").fillna("").to_numpy(object)
        return np.where(values == "", index.to_numpy(object), values)

    def share(names: np.ndarray) -> float:
        sample = names[matrix.genes][:: max(1, len(names) // 300)]
        return float(np.mean([gene.known for gene in genes.resolve(sample, genes.infer_species(sample))]))

    columns = list(dict.fromkeys([*matrix.var, *var]))
    if gene_symbols is not None:
        if gene_symbols not in columns:
            raise ValueError(f"`.var` has no column {gene_symbols!r}. Its columns are: {listing(columns)}.")
        return read(gene_symbols)
    names = index.to_numpy(object)
    others = [column for column in columns if any(word in str(column).lower() for word in _NAME_COLUMNS)]
    return max([names, *map(read, others)], key=share) if others and share(names) < 0.2 else names
