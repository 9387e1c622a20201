"""Steps that read numbers of each input beyond its cells and deviations, which NumPy derives from those."""

from dataclasses import dataclass

import numpy as np

from hkm.kernels.exact import hermite
from hkm.kernels.exact.means import Known, Mean
from hkm.kernels.exact.steps import Pixels, Step
from hkm.layers.attention import Attention
from hkm.layers.elementwise import Elementwise


@dataclass(frozen=True, eq=False, repr=False)
class Means(Pixels):
    """K = m[p] m[q] and T = 0, for the channels' `mean` m. It is read as an input of one channel would be."""

    mean: Mean


@dataclass(frozen=True, eq=False, repr=False)
class Series(Step):
    """The dual of a user's activation, as a polynomial in the correlations that its input, a Normalize, gives."""

    activation: Elementwise


@dataclass(frozen=True, eq=False, repr=False)
class Attend(Step):
    """G K Hᵀ and G T Hᵀ, of the first input: the values.

    The attention weights G and H of the two items come from the covariance of each with itself in the second input.
    """

    layer: Attention


def entries(step: Means | Series) -> int:
    """How many numbers the step reads for each position."""
    return 1 if isinstance(step, Means) else hermite.terms(step.activation)


def sources(step: Means | Series) -> list[Step]:
    """The steps whose deviations those numbers come from."""
    return list(step.mean.sources() if isinstance(step, Means) else step.inputs)


def derive(step: Means | Series, known: Known, *, ntk: bool) -> np.ndarray:
    """Those numbers: (inputs, rows, columns, entries)."""
    if isinstance(step, Means):
        return known.mean(step.mean)[..., None].astype(known.items.dtype)
    return hermite.coefficients(step.activation, known.deviations(step.inputs[0]), ntk=ntk)
