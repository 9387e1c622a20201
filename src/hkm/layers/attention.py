"""Global self-attention."""

from dataclasses import KW_ONLY

import numpy as np
from scipy import special

from hkm.layers.base import Layer, Shape
from hkm.layers.linear import Dense
from hkm.layers.windows import positions
from hkm.runtime.errors import InputError, check_choice, check_count
from hkm.runtime.values import value

MECHANISMS = ("softmax", "relu", "abs", "identity")


@value
class Attention(Layer):
    """Global self-attention: each position becomes a weighted sum of the values at all positions.

    In a head with d channels of keys, position p weighs position q by the `mechanism` of a score. The score is
    key_p . key_q / d or, with `queries`, query_p . key_q / sqrt(d). The heads' outputs lie side by side; follow the
    layer with a `Dense` to mix them.

    Parameters
    ----------
    keys : Dense, default=Dense()
        Gives the keys. The square of its `w_std` scales the scores.
    values : Dense, default=Dense()
        Gives the values. Its width is that of the output.
    queries : Dense, optional
        Gives queries, as wide as the keys, as in a transformer. The scores then stay random at any width, so there is
        no exact kernel. By default the keys are the queries too (Hron et al., 2020).
    heads : int, default=1
        The number of equal parts into which keys, queries and values are split. The exact kernel ignores it.
    mechanism : {"softmax", "relu", "abs", "identity"}, default="softmax"
        What turns a position's scores into its weights.

    Examples
    --------
    >>> from hkm.layers import Attention, Conv, Dense, Network
    >>> Network([Conv(4, stride=4), Attention(heads=2), Dense()]).output_shape((32, 32, 3), width=16)
    (8, 8, 16)
    """

    _: KW_ONLY
    keys: Dense = Dense()
    values: Dense = Dense()
    queries: Dense | None = None
    heads: int = 1
    mechanism: str = "softmax"

    def __post_init__(self) -> None:
        self._set(heads=check_count("heads", self.heads))
        check_choice("mechanism", self.mechanism, MECHANISMS)
        for name, layer in self.projections().items():
            if not isinstance(layer, Dense):
                raise InputError(f"{name} must be a Dense layer, such as Dense(width=64); got {layer!r:.80}.")
            width = layer.width if isinstance(layer.templates, str) else len(layer.templates)
            if width is not None and width % self.heads:
                raise InputError(
                    f"Attention with {self.heads} heads needs a multiple of that many {name}; got {width}."
                )

    def projections(self) -> dict[str, Dense]:
        """The layers inside, by their arguments' names."""
        tied = {"keys": self.keys, "values": self.values}
        return tied if self.queries is None else {**tied, "queries": self.queries}

    def output_shape(self, shape: Shape, width: int) -> Shape:
        widths = {name: layer.output_shape(shape, width)[-1] for name, layer in self.projections().items()}
        if widths.get("queries", widths["keys"]) != widths["keys"]:
            raise InputError(f"{self!r} needs as many queries as keys; it has {widths}.")
        return (*positions(self, shape), widths["values"])

    def score_scale(self, channels: int) -> float:
        """The factor on a dot product of two vectors of one head, which have this many channels."""
        return 1 / channels if self.queries is None else channels**-0.5

    def weigh(self, scores: np.ndarray) -> np.ndarray:
        """The weights for `scores`, whose last axis runs over the positions that are attended to."""
        if self.mechanism == "softmax":
            return special.softmax(scores, axis=-1)
        if self.mechanism == "relu":
            return np.maximum(scores, 0)
        return np.abs(scores) if self.mechanism == "abs" else scores
