"""What hkm asks of a pretrained image model, whichever library it comes from."""

import numpy as np
from torch import nn

PLAIN_STEP = 8  # pixels: a convolutional model takes any side, and its first strides divide a multiple of this


class Encoder(nn.Module):
    """Takes pixels (n, channels, side, side) to its states, from the first to the last.

    Its own preprocessing takes RGB in [0, 1] to `rgb @ mixing + offset`, at `side` pixels square. Other sides may
    work if they are multiples of `step`.
    """

    side: int
    step: int
    mixing: np.ndarray
    offset: np.ndarray
    channels_first: bool  # whether its library promises that of every map
