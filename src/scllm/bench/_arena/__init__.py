"""SC-Arena (arXiv 2602.23199): five tasks in natural language, scored by a judge that is given the facts."""

from scllm.bench._arena.cell import CellResponse, KnowledgeCell
from scllm.bench._arena.checks import judge_agreement, judge_length_bias, judge_ontology_correlation
from scllm.bench._arena.release import fetch
from scllm.bench._arena.result import ArenaResult, arena_leaderboard
from scllm.bench._arena.run import arena, judge_annotations
from scllm.bench._arena.sources import knowledge_cells

__all__ = [
    "ArenaResult",
    "CellResponse",
    "KnowledgeCell",
    "arena",
    "arena_leaderboard",
    "fetch",
    "judge_agreement",
    "judge_annotations",
    "judge_length_bias",
    "judge_ontology_correlation",
    "knowledge_cells",
]
