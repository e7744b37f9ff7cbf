from .activity import gene_activity
from .model import ScACT

__all__ = ["ScACT", "gene_activity"]
