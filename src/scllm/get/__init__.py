"""Read results out of an AnnData or MuData."""

from scllm.get._tables import annotations, candidates, evidence, methods

__all__ = ["annotations", "candidates", "evidence", "methods"]
