"""A user's own activation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hkm.layers.activations import Activation
from hkm.runtime.errors import InputError, check_count

MAX_DEGREE = 256  # the Hermite functions of higher degree reach where a Gaussian density underflows float64


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Activation):
    """Your own activation: any function of one number.

    Its exact kernel is a Hermite series, whose coefficients are found by quadrature. `NetworkKernel` estimates the
    error of that series for every input, and warns if it is above the usual tolerance. JSON and model files hold no
    code, so they refuse this layer; pickle takes it if it takes the functions.

    Parameters
    ----------
    function : callable
        Takes a NumPy array of floats, and gives one of the same shape.
    torch_function : callable, optional
        The same function on tensors, for `hkm.torch.to_module` and devices. By default `function` is tried on them.
    degree : int, default=32
        The degree of the series, from 2 to 256. The kernel's time and its memory for each input grow in proportion.
        Large variances and functions with a kink need a high one.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Elementwise
    >>> def mish(s):
    ...     return s * np.tanh(np.logaddexp(s, 0))
    >>> Elementwise(mish)(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.303,  0.   ,  1.944])
    """

    function: Callable[[np.ndarray], np.ndarray]
    _: KW_ONLY
    torch_function: Callable[[Any], Any] | None = None
    degree: int = 32

    def __post_init__(self) -> None:
        if not callable(self.function) or not (self.torch_function is None or callable(self.torch_function)):
            raise InputError(f"Elementwise takes functions, such as np.sin; got {self!r:.80}.")
        self._set(degree=check_count("degree", self.degree, least=2, most=MAX_DEGREE))

    def _key(self) -> tuple[object, ...]:
        """Functions compare by identity, since not every callable has a hash."""
        return type(self), id(self.function), id(self.torch_function), self.degree

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", repr(self.function))
        return (
            f"Elementwise({name})"
            if self.degree == Elementwise.degree
            else f"Elementwise({name}, degree={self.degree})"
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        try:
            outputs = np.asarray(self.function(batch.copy()))  # the function may work in place
        except (TypeError, ValueError) as error:
            raise InputError(f"{self!r} needs a function of whole NumPy arrays, but it raised: {error}") from error
        if outputs.shape != batch.shape or outputs.dtype.kind not in "biuf":
            raise InputError(
                f"{self!r} must give one real number for each that it gets; for shape {batch.shape} it gave "
                f"{outputs.dtype} of shape {outputs.shape}."
            )
        return outputs.astype(np.result_type(batch, np.float32), copy=False)
