from ._annotate import annotate
from ._annotate_markers import annotate_markers
from ._edit import relabel, roll_up
from ._rank_markers import rank_markers
from ._translate import translate_atac

__all__ = ["annotate", "annotate_markers", "rank_markers", "relabel", "roll_up", "translate_atac"]
