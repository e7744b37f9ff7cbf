from . import bench, datasets, get, knowledge, llm, pl, scact, tl
from ._utils.errors import ScllmWarning

__version__: str
__all__ = ["ScllmWarning", "bench", "datasets", "get", "knowledge", "llm", "pl", "scact", "tl"]
