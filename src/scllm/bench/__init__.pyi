from ._arena import (
    ArenaResult,
    CellResponse,
    KnowledgeCell,
    arena,
    arena_leaderboard,
    judge_agreement,
    judge_annotations,
    judge_length_bias,
    judge_ontology_correlation,
    knowledge_cells,
)
from ._metrics import score
from ._own import compare, from_anndata
from ._report import Scores
from ._soar import SoarResult, soar, soar_published, soar_stored
from .multiome import MultiomeResult, soar_multiome

__all__ = [
    "ArenaResult",
    "CellResponse",
    "KnowledgeCell",
    "MultiomeResult",
    "Scores",
    "SoarResult",
    "arena",
    "arena_leaderboard",
    "compare",
    "from_anndata",
    "judge_agreement",
    "judge_annotations",
    "judge_length_bias",
    "judge_ontology_correlation",
    "knowledge_cells",
    "score",
    "soar",
    "soar_multiome",
    "soar_published",
    "soar_stored",
]
