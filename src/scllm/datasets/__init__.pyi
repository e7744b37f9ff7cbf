from ._benchmarks import sc_arena, soar
from ._multiome import mouse_cortex_multiome

__all__ = ["mouse_cortex_multiome", "sc_arena", "soar"]
