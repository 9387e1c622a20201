"""The automatic estimators: they find the kind of data and hand it to its recipe."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hkm.auto.image.backbone import fit_backbone
from hkm.auto.image.recipe import fit_images
from hkm.auto.recipe import EFFORTS, Model, Settings
from hkm.auto.series.recipe import fit_series
from hkm.auto.table.recipe import fit_table
from hkm.auto.trust.duplicates import regrouped
from hkm.auto.trust.methods import DiagnosedAmounts, DiagnosedClasses
from hkm.data.batches import as_batch, is_frame
from hkm.data.channels import IMAGE_AXES, SERIES_AXES, channels_last
from hkm.data.images import LazyImages
from hkm.data.labels import check_weights
from hkm.layers import Group, Network
from hkm.layers.groups import plain_group
from hkm.layers.network import check_network
from hkm.machines.classification import Classification
from hkm.machines.supervised import Classifier, Regressor
from hkm.machines.task import Task
from hkm.machines.trials import Trials
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.sampling import seed_of

KINDS = ("image", "series", "table")


class _Automatic(TransformerMixin):
    """What the classifier and the regressor have in common."""

    kind: str
    symmetry: str | Group | None
    effort: str
    network: Network | None
    backbone: str | None
    channels_first: bool
    keep_examples: bool
    random_state: Any
    model_: Model
    _judge: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, like: Any = None) -> Self:
        """Choose all settings from the examples, and learn from them.

        Examples with the same value in `groups` are left out together wherever a setting is judged. `like` is a
        fitted model whose preprocessing, network and settings are reused, so that only the head is new.
        """
        before = dict(vars(self))
        try:
            self._fit(X, y, sample_weight, groups, like)
        except BaseException:  # an earlier fit stays whole
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, like: Any) -> None:
        kind = check_choice("kind", self.kind, ("auto", *KINDS))
        settings = self._settings(like)
        X = as_batch(X)
        if like is not None and kind not in ("auto", like.kind_):
            raise InputError(f"like= is a model for kind={like.kind_!r}, but this one has kind={kind!r}.")
        self.kind_ = like.kind_ if like is not None else _kind_of(X, self.channels_first) if kind == "auto" else kind
        if self.kind_ == "table" and not self.keep_examples:
            raise InputError(
                "A table's model is a sum over its training rows, so it cannot do without them. Drop "
                "keep_examples=False (--no-examples); HyperBFClassifier and HyperBFRegressor keep only centres."
            )
        task = self._checked_task(y, len(X), sample_weight, groups)
        recipe, X = _recipe(self.kind_, settings), self._channels_last(X)
        if self.kind_ == "table":  # its left-out rows have no say in its settings, and equal rows recur in new data
            X = read_whole(X)
            model = recipe(X, task, settings)
        else:
            model, task = _fit_network(recipe, X, task, settings, self.keep_examples)
        self.model_, self.n_examples_ = model, len(task)
        self._judge(X, task, check_weights(sample_weight, len(task)), settings.seed)
        self.example_names_ = tuple(X.names) if isinstance(X, LazyImages) and self.keep_examples else None
        for name in ("n_features_in_", "feature_names_in_", "reading_"):
            self.__dict__.pop(name, None)
        if isinstance(X, LazyImages) and X.reading is not None:  # later files are read as these were
            self.reading_ = replace(X.reading, classify=isinstance(task, Classification))
        if self.kind_ == "table":
            self.n_features_in_ = model.n_features_in
            if model.feature_names is not None:
                self.feature_names_in_ = np.array(model.feature_names, object)

    def _checked_task(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        raise NotImplementedError

    def _settings(self, like: Any) -> Settings:
        symmetry = self.symmetry
        if symmetry not in ("auto", None):
            symmetry = None if symmetry == "none" else plain_group(symmetry)
        network = None if self.network is None else check_network(self.network)
        if like is not None:
            if not isinstance(like, _Automatic) or not hasattr(like, "model_"):
                raise InputError(f"like must be a fitted HKMClassifier or HKMRegressor; got {like!r:.80}.")
            if network is not None or symmetry not in ("auto", like.symmetry_):
                raise InputError("A model to be like brings its own network and symmetry, so give neither.")
        effort = check_choice("effort", self.effort, EFFORTS)
        backbone = self.backbone if like is None else self.backbone or like.backbone
        seed, earlier = seed_of(self.random_state), None if like is None else like.model_
        return Settings(symmetry, effort, network, seed, earlier, None if backbone is None else str(backbone))

    def _channels_last(self, X: Any) -> Any:
        """Arrays that have a channel axis, with it moved to the end. Files are read that way already."""
        if not self.channels_first or self.kind_ == "table":
            return X
        return channels_last(X, IMAGE_AXES if self.kind_ == "image" else SERIES_AXES)

    def _inputs(self, X: Any, *, lazy: bool = False) -> Any:
        check_is_fitted(self, "model_")
        X = self._channels_last(as_batch(X))
        return read_whole(X) if self.kind_ == "table" and not lazy else X

    def _in_parts(self, method: str, X: Any) -> np.ndarray:
        """A method of the model. Networks read a tile at a time by themselves; a table on disk is cut up here."""
        X = self._inputs(X, lazy=True)
        run = getattr(type(self.model_), method)
        return (in_parts(run) if self.kind_ == "table" else run)(self.model_, X)

    def _model_scores(self, X: Any) -> np.ndarray:
        return self._in_parts("scores", X)

    def transform(self, X: Any) -> np.ndarray:
        """The learned representation (n, features), in which the model compares inputs."""
        return self._in_parts("features", X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of `transform`: "hkm0", "hkm1" and so on."""
        check_is_fitted(self, "model_")
        if input_features is not None and self.kind_ == "table":
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise InputError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        model: Any = self.model_
        width = model.solution.centers.shape[1] if self.kind_ == "table" else len(model.head.scaler.mean)
        return np.array([f"hkm{number}" for number in range(width)], object)

    @property
    def network_(self) -> Network | None:
        """Every stage between the resized, standardised input and the head; None for tables."""
        return self.model_.network

    @property
    def symmetry_(self) -> str | Group | None:
        """The group under which predictions do not change, or None."""
        return self.model_.symmetry

    @property
    def choices_(self) -> dict[str, str]:
        """What `fit` chose, in words."""
        return dict(self.model_.choices)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.kind != "image"
        return tags


@stored
class HKMClassifier(_Automatic, DiagnosedClasses, Classifier):
    """Labelled images, series or rows in; an accurate, invariant classifier out, with no settings to tune.

    `kind` is "image", "series" or "table"; "auto" takes 2-D data as a table and 3-D or 4-D data as images.
    `symmetry` is "auto", None, a group's name or a `Group`. `effort` is "low", "medium" or "high". `network`
    replaces the recipe's own. `class_weight` is "balanced" or a dict from class to weight. Without `keep_examples`
    the head is linear and the model holds no example's features, so it has no `explain` and no `novelty`.

    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = HKMClassifier(effort="low").fit(digits.images[:500], digits.target[:500])
    >>> model.score(digits.images[500:], digits.target[500:]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        kind: str = "auto",
        symmetry: str | Group | None = "auto",
        effort: str = "medium",
        network: Network | None = None,
        backbone: str | None = None,
        channels_first: bool = False,
        class_weight: Any = None,
        keep_examples: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.kind = kind
        self.symmetry = symmetry
        self.effort = effort
        self.network = network
        self.backbone = backbone
        self.channels_first = channels_first
        self.class_weight = class_weight
        self.keep_examples = keep_examples
        self.random_state = random_state

    def _checked_task(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        task = self._task(y, count, sample_weight, groups)
        if len(alone := self.classes_[task.targets.sum(axis=0) == 1].tolist()):
            names = ", ".join(map(repr, alone[:5])) + (f" and {len(alone) - 5:,} more" if len(alone) > 5 else "")
            warnings.warn(f"Only one example of class {names}: too few to learn or to judge it well.", stacklevel=4)
        return task

    def _scores(self, X: Any) -> np.ndarray:
        return self._model_scores(X)


@stored
class HKMRegressor(_Automatic, DiagnosedAmounts, Regressor):
    """Like `HKMClassifier`, for a number or a row of numbers per example."""

    def __init__(
        self,
        *,
        kind: str = "auto",
        symmetry: str | Group | None = "auto",
        effort: str = "medium",
        network: Network | None = None,
        backbone: str | None = None,
        channels_first: bool = False,
        keep_examples: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.kind = kind
        self.symmetry = symmetry
        self.effort = effort
        self.network = network
        self.backbone = backbone
        self.channels_first = channels_first
        self.keep_examples = keep_examples
        self.random_state = random_state

    def _checked_task(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        task = self._task(y, count, sample_weight, groups)
        self.target_mean_, self.target_scale_ = task.mean_and_scale()
        return replace(task, targets=(task.targets - self.target_mean_) / self.target_scale_)

    def _scores(self, X: Any) -> np.ndarray:
        return self._model_scores(X) * self.target_scale_ + self.target_mean_


def _recipe(kind: str, settings: Settings) -> Callable[[Any, Task, Settings], Any]:
    if settings.backbone is not None:
        if kind != "image":
            raise InputError(f"A backbone takes images, but this is kind={kind!r}.")
        return fit_backbone
    return {"image": fit_images, "series": fit_series, "table": fit_table}[kind]


def _fit_network(
    recipe: Callable[[Any, Task, Settings], Any], X: Any, task: Task, settings: Settings, keep_examples: bool
) -> tuple[Any, Task]:
    """The model, and the task with the trials that led to it. Many copies among the examples cost a second fit."""
    model = recipe(X, tried := replace(task, trials=Trials()), settings)
    if (grouped := regrouped(model, X, task)) is not None:
        model = recipe(X, tried := replace(grouped, trials=Trials()), settings)
    head = model.head if keep_examples else model.head.without_examples(tried, settings.seed)
    choices = {name: text for name, text in model.choices.items() if name != "copies"} | {"head": str(head)}
    if copies := task.units.max() - replace(task, groups=head.groups).units.max():
        choices["copies"] = f"{copies:,} found, each left out together with its original"
    return replace(model, head=head, choices=choices), tried


def _kind_of(X: Any, channels_first: bool) -> str:
    if isinstance(X, LazyImages):
        return "image"
    if is_frame(X) or not len(X):
        return "table"
    listed = isinstance(X, list | tuple) or (X.ndim == 1 and X.dtype == object)
    item = np.shape(X[0]) if listed else X.shape[1:]
    uneven = listed and len(item) == 1 and len({np.shape(row) for row in X}) > 1
    narrow = len(item) == 2 and (min(item) < 4 or (max(item) >= 16 * min(item) and min(item) <= 16))
    if uneven or narrow:
        more = ", and channels_first=True" if narrow and item[0] < item[1] and not channels_first else ""
        raise InputError(
            f"Items {'of unequal lengths' if uneven else f'of shape {item}'} look like series. Pass kind='series'{more}"
            + ("." if uneven else "; or kind='image' if they are images.")
        )
    return "table" if len(item) < 2 else "image"
