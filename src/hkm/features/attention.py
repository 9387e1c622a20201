"""Self-attention at a finite width."""

import numpy as np

from hkm.layers import Attention, Dense
from hkm.runtime.tiles import spans

_QUERIES_AT_ONCE = 256  # so that the scores take memory in proportion to the positions, and not to their square


def attend(layer: Attention, batch: np.ndarray) -> np.ndarray:
    """Apply a layer whose templates are all given."""
    rows = batch.reshape(len(batch), -1, batch.shape[-1])
    keys, values = _heads(layer.keys, rows, layer.heads), _heads(layer.values, rows, layer.heads)
    queries = keys if layer.queries is None else _heads(layer.queries, rows, layer.heads)
    queries = queries * layer.score_scale(keys.shape[-1])
    out = np.empty_like(values)
    for span in spans(rows.shape[1], _QUERIES_AT_ONCE):
        out[:, :, span] = layer.weigh(queries[:, :, span] @ keys.swapaxes(2, 3)) @ values
    return out.swapaxes(1, 2).reshape(*batch.shape[:-1], -1)


def scratch(layer: Attention, positions: int) -> int:
    """How many scores of one item exist at once."""
    return layer.heads * positions * min(positions, _QUERIES_AT_ONCE)


def _heads(projection: Dense, rows: np.ndarray, heads: int) -> np.ndarray:
    """Project (n, positions, channels) to (n, heads, positions, width / heads)."""
    projected = rows @ np.asarray(projection.templates, np.float32).T
    if projection.bias is not None:
        projected += projection.bias
    return projected.reshape(*rows.shape[:2], heads, -1).swapaxes(1, 2)
