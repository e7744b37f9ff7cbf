from ._benchmark import benchmark, benchmark_tissues, calibration
from ._candidates import candidates
from ._compare import compare
from ._dotplot import dotplot
from ._leaderboard import leaderboard
from ._report import report
from ._translation import translation

__all__ = [
    "benchmark",
    "benchmark_tissues",
    "calibration",
    "candidates",
    "compare",
    "dotplot",
    "leaderboard",
    "report",
    "translation",
]
