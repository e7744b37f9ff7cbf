from ._metrics import score
from ._own import compare, from_anndata
from ._report import Scores
from ._soar import SoarResult, soar, soar_published, soar_stored
from .multiome import soar_multiome

__all__ = [
    "Scores",
    "SoarResult",
    "compare",
    "from_anndata",
    "score",
    "soar",
    "soar_multiome",
    "soar_published",
    "soar_stored",
]
