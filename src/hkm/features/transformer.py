"""The finite reading of a network, as a scikit-learn transformer."""

from collections.abc import Sequence
from functools import cached_property
from math import prod, sqrt
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hkm.data.channels import is_torch_image
from hkm.features.fitting import fit_network
from hkm.features.inputs import check_source, shaped
from hkm.features.plan import Plan, plan
from hkm.layers.base import DEFAULT_WIDTH
from hkm.layers.linear import MAX_WIDTH
from hkm.layers.network import Network, check_network
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_count
from hkm.runtime.sampling import RandomState, generator

_KEPT_TYPES = (np.float32, np.float64, np.uint8, np.uint16)  # pixels stay small until their tile is computed


@stored
class NetworkFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The outputs of `network` with finitely many templates, as rows of float32.


    Parameters
    ----------
    network : Network
        The layers, and the group that the features are invariant to.
    width : int, default=256
        The number of templates in layers that have no width of their own.
    normalize : bool, default=True
        Divide by the square root of the number of columns, so that with Gaussian templates F @ F.T tends to the
        network's exact kernel.
    input_shape : tuple of int, default=None
        The shape of one item, channels last. It is needed for flattened rows, and for 3-D data that could be
        either signals or grey images.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the templates, and the sample of the data that they come from.

    Attributes
    ----------
    network_ : Network
        `network` with every template, bias and whitening matrix given.
    input_shape_ : tuple of int
        The shape in which the network sees an item.

    Examples
    --------
    >>> from hkm.layers import Conv, GlobalPool, Relu
    >>> network = Network([Conv(3), Relu(), GlobalPool()], group="d4")
    >>> NetworkFeatures(network, width=64).fit_transform(np.ones((5, 8, 8, 3))).shape
    (5, 64)
    """

    def __init__(
        self,
        network: Network,
        *,
        width: int = DEFAULT_WIDTH,
        normalize: bool = True,
        input_shape: Sequence[int] | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.network = network
        self.width = width
        self.normalize = normalize
        self.input_shape = input_shape
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Draw the templates, and fit any whitening, on a sample of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Vectors, signals or images, channels last. Files and arrays on disk are read only where they are sampled.
        y : None
            Ignored, and there for pipelines.

        Returns
        -------
        self
            The fitted estimator.
        """
        network, width = check_network(self.network), check_count("width", self.width, most=MAX_WIDTH)
        items = check_source(self, X, reset=True, dtype=_KEPT_TYPES)
        shape = network.item_shape(items.shape, self.input_shape)
        if self.input_shape is None and is_torch_image(shape):
            raise InputError(
                f"Items of shape {shape} seem to have their channels first. Move them last, with "
                f"np.moveaxis(X, 1, -1), or confirm with input_shape={shape}."
            )
        self.network_ = fit_network(network, shaped(items, shape), width, generator(self.random_state))
        self.input_shape_ = shape
        self._plan = plan(self.network_, shape)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The network's flattened outputs.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
            The features, in float32.
        """
        check_is_fitted(self)
        items = check_source(self, X, reset=False, dtype=_KEPT_TYPES)
        shape = self.input_shape_
        if items.shape[1:] not in (shape, (prod(shape),)) and (*items.shape[1:], 1) != shape:
            raise InputError(f"These features were fitted on items of shape {shape}; got {items.shape[1:]}.")
        features = self._plan.map(shaped(items, shape), label="Features").reshape(len(items), -1)
        if not (np.isfinite(features.min()) and np.isfinite(features.max())):
            raise InputError("The features overflow float32. Scale the input down, or lower w_std.")
        if self.normalize:
            features /= sqrt(features.shape[1])
        return features

    @cached_property
    def _plan(self) -> Plan:
        return plan(self.network_, self.input_shape_)

    @property
    def _n_features_out(self) -> int:
        return prod(self._plan.shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
