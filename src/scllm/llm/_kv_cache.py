"""A key–value cache that grows in steps.

The one in transformers copies all earlier tokens to add one, which on a CPU takes longer than the model.
"""

from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

_STEP = 64


class _RoomyLayer(DynamicLayer):
    """Keeps its keys and values as views of buffers with room to spare."""

    keys: Any
    values: Any
    _buffers: list[torch.Tensor] | None = None

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if self._buffers is None or end > self._buffers[0].shape[-2]:
            room = (0, 0, 0, end - start + _STEP)
            self._buffers = [torch.nn.functional.pad(past, room) for past in (self.keys, self.values)]
        for buffer, states in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[..., start:end, :] = states
        self.keys, self.values = (buffer[..., :end, :] for buffer in self._buffers)
        return self.keys, self.values

    def reorder_cache(self, beam_idx: Any) -> None:
        super().reorder_cache(beam_idx)
        self._buffers = None


def make_roomy(cache: Any) -> None:
    """Upgrade a filled cache's plain layers. Sliding and recurrent ones do not grow."""
    for i, layer in enumerate(cache.layers):
        if type(layer) is DynamicLayer and layer.is_initialized:
            cache.layers[i] = _RoomyLayer()
            vars(cache.layers[i]).update(vars(layer))
