"""What the automatic estimators share: they find the kind of data, and hand it to that kind's recipe."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from hkm.auto.kinds import KINDS, Kind, kind_named, kind_of
from hkm.auto.ordered import forecast, stretches_of
from hkm.auto.recipe import Model, Settings
from hkm.auto.settings import checked_settings
from hkm.auto.trust.methods import Diagnosed
from hkm.auto.trust.training import Training
from hkm.data.batches import as_batch
from hkm.data.channels import channels_last
from hkm.data.images import LazyImages
from hkm.data.labels import check_weights
from hkm.data.masks import Masks
from hkm.data.order import time_ranks
from hkm.layers import Group, Network
from hkm.machines.task import Task
from hkm.machines.trials import Trials
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError, check_choice
from hkm.runtime.sampling import RandomState

# Examples. With so few, BLAS gains little by threads of its own, which spin on after each call and slow the tiles.
_FEW = 2000


class _NotKept(InputError, AttributeError):
    """A fitted attribute that an older model lacks, which `hasattr` denies."""


class Automatic(TransformerMixin, Diagnosed):
    """What the classifier and the regressor have in common."""

    kind: str
    symmetry: str | Group | None
    gain: str
    effort: str
    resolution: int | str
    network: Network | None
    backbone: str | None
    channels_first: bool
    keep_examples: bool
    random_state: RandomState
    model_: Model

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        order: ArrayLike | None = None,
        like: "Automatic | None" = None,
        masks: Sequence[ArrayLike | None] | None = None,
    ) -> Self:
        """Choose all settings from the examples, and learn from them.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Images (n, height, width) or (n, height, width, bands); series (n, length) or (n, length, channels); or a
            table (n, columns). Images and series of unequal sizes come as a list.
        y : array-like of shape (n,), (n, tags) or (n, targets)
            The classes, an indicator matrix of tags, or a regressor's targets. A frame's columns name the tags.
        sample_weight : array-like of shape (n,), optional
            How much each example counts.
        groups : array-like of shape (n,), optional
            Examples with the same value are left out together wherever a setting or the model is judged.
        order : array-like of shape (n,), optional
            Each example's time, as a number or a date. The model is then judged and calibrated on the latest
            examples, by up to three more fits that see only earlier ones.
        like : HKMClassifier or HKMRegressor, optional
            A fitted model whose preprocessing, network and settings are reused, so that only the head is new.
        masks : list of array-like or None, optional
            For each image or series, an array of its own size that is not 0 where the thing to be found lies; or None
            if that is not known. They guide the local reading, and are never needed to predict.

        Returns
        -------
        self
        """
        before = dict(vars(self))
        try:
            self._fit(X, y, sample_weight, groups, order, like, masks)
        except BaseException:  # an earlier fit stays whole
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
        for caution in self.cautions():
            warnings.warn(caution, stacklevel=2)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, order: Any, like: Any, masks: Any) -> None:
        check_choice("kind", self.kind, ("auto", *sorted(KINDS)))
        settings, X = self._settings(like), as_batch(X)
        kind = self._kind_for(X, like)
        kind.check(settings)
        self.kind_ = kind.name
        task, X = self._checked_task(y, len(X), sample_weight, groups), self._channels_last(X)
        if masks is not None:
            if kind.sides is None:
                raise InputError(f"Only images and series take masks, but this is kind={kind.name!r}.")
            settings = replace(settings, masks=Masks.checked(masks, kind.sides(X)))
        times = None if order is None else time_ranks(order, len(task))
        task = kind.merge_copies(X, task, times)
        if times is not None:
            stretches_of(task, times)  # times that cannot be cut cost no fit

        def fit_model(task: Task) -> Model:
            with blas_threads(1 if len(task) <= _FEW else None):
                model = kind.fit(X, task, settings)
            return model if self.keep_examples else model.without_examples(task, settings.seed)

        self.model_, self.n_examples_ = fit_model(replace(task, trials=(trials := Trials()))), len(task)
        later = None if times is None else forecast(fit_model, self.model_, X, task, times)
        training = Training.of(self.model_, X, task, settings.seed, check_weights(sample_weight, len(task)), later)
        self._judge(training, optimism=0.0 if later else trials.optimism(len(training.left_out.rows)))
        if groups is None and order is None:
            self._check_clusters()
        self._remember_inputs(X)

    def _kind_for(self, X: Any, like: Any) -> Kind:
        if like is None:
            return kind_of(X, self.channels_first) if self.kind == "auto" else KINDS[self.kind]
        if self.kind not in ("auto", like.kind_):
            raise InputError(f"like= is a model for kind={like.kind_!r}, but this one has kind={self.kind!r}.")
        return kind_named(like.kind_)

    def _remember_inputs(self, X: Any) -> None:
        """The names of the training files or columns, and how the files were read, so that later ones are alike."""
        for name in ("n_features_in_", "feature_names_in_", "reading_"):
            self.__dict__.pop(name, None)
        self.example_names_ = tuple(X.names) if isinstance(X, LazyImages) and self.keep_examples else None
        if isinstance(X, LazyImages) and X.reading is not None:
            self.reading_ = replace(X.reading, classify=is_classifier(self))
        if self.model_.column_count is not None:
            self.n_features_in_ = self.model_.column_count
        if self.model_.column_names is not None:
            self.feature_names_in_ = np.array(self.model_.column_names, object)

    def _checked_task(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        raise NotImplementedError

    def _settings(self, like: Any) -> Settings:
        settings = checked_settings(self)
        if like is None:
            return settings
        if not isinstance(like, Automatic) or not hasattr(like, "model_"):
            raise InputError(f"like must be a fitted HKMClassifier or HKMRegressor; got {like!r:.80}.")
        if settings.network is not None or settings.symmetry not in ("auto", like.symmetry_):
            raise InputError("A model to be like brings its own network and symmetry, so give neither.")
        if settings.gain not in ("auto", like.gain_ or "keep"):
            raise InputError(f"A model to be like brings its own gain, {like.gain_!r}, so leave gain at 'auto'.")
        if settings.resolution not in (None, like.resolution):
            raise InputError("A model to be like brings its own resolution, so leave that at 'auto'.")
        return replace(settings, like=like.model_, backbone=settings.backbone or like.model_.backbone_name)

    def _channels_last(self, X: Any) -> Any:
        axes = kind_named(self.kind_).axes
        return channels_last(X, axes) if self.channels_first and axes is not None else X

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._channels_last(as_batch(X))

    def transform(self, X: Any) -> np.ndarray:
        """The learned representation, in which the model compares inputs.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n, features)
        """
        X = self._inputs(X)
        return self.model_.features(X)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Names for the columns of `transform`.

        Parameters
        ----------
        input_features : sequence of str, optional
            If given for a table, its columns' names as in training.

        Returns
        -------
        ndarray of shape (features,)
            "hkm0", "hkm1" and so on.
        """
        check_is_fitted(self, "model_")
        if input_features is not None and hasattr(self, "n_features_in_"):
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise InputError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        return np.array([f"hkm{number}" for number in range(self.model_.width)], object)

    @property
    def network_(self) -> Network | None:
        """Every stage between the resized, standardised input and the head; None for tables."""
        return self.model_.network

    @property
    def symmetry_(self) -> str | Group | None:
        """The group under which predictions do not change, or None."""
        return self.model_.symmetry

    @property
    def gain_(self) -> str | None:
        """Whether predictions "ignore" or "keep" a positive factor on each band or channel; None for tables."""
        return self.model_.gain

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of what a table's columns add to left-out predictions."""
        if self.model_.column_count is None:
            raise AttributeError("feature_importances_ is for tables. For images and series, use explain.")
        if (shares := self.model_.column_importances) is None:
            raise _NotKept("This model was saved by an hkm that did not keep its columns' importances. Refit it.")
        return shares.copy()

    @property
    def choices_(self) -> dict[str, str]:
        """What `fit` chose, in words."""
        return dict(self.model_.choices)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.kind != "image"
        return tags
