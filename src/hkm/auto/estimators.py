"""The automatic estimators."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hkm.auto.automatic import Automatic
from hkm.auto.trust.intervals import kept_bounds
from hkm.auto.trust.labelled import DiagnosedLabels
from hkm.auto.trust.numeric import DiagnosedNumbers
from hkm.auto.trust.operating import wanted_recalls
from hkm.data.labels import check_weights
from hkm.data.tags import encode_tags, is_indicator
from hkm.layers import Group, Network
from hkm.machines.supervised import Classifier, Regressor, group_codes
from hkm.machines.tags import Tags
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import RandomState


@stored
class HKMClassifier(Automatic, DiagnosedLabels, Classifier):
    """Labelled images, series or rows in; an accurate, invariant classifier out, with no settings to tune.

    Parameters
    ----------
    kind : {"auto", "image", "series", "table"}, default="auto"
        "auto" takes 2-D data as a table, and 3-D or 4-D data as images.
    symmetry : "auto", str, Group or None, default="auto"
        The group under which predictions are exactly invariant, such as "flip" or "d4". "auto" chooses one by
        left-out loss. Tables have none.
    gain : {"auto", "ignore", "keep"}, default="auto"
        Under "ignore", predictions are exactly invariant to a positive factor on each band or channel, such as
        exposure, white balance or loudness. "auto" ignores gain unless keeping it is clearly better, and keeps it
        for a given `network`.
    effort : {"low", "medium", "high"}, default="medium"
        How many features are computed and how many settings are weighed.
    resolution : "auto" or int, default="auto"
        For images, the side of a square with as many pixels as are read. The global reading takes at most 128; more
        calls for the local reading, which takes up to the images' own size.
    network : Network, optional
        For images and series, a network to use in place of the recipe's own.
    backbone : str, optional
        For images, the name or the folder of a pretrained network whose features join the recipe's.
    channels_first : bool, default=False
        Whether arrays have their channels before their positions, as PyTorch's and aeon's do.
    class_weight : "balanced" or dict, optional
        A weight for each class. "balanced" gives all classes the same total.
    recall : dict, optional
        The share of a class or a tag to find, such as {"bad": 0.9}. It sets a threshold from the left-out scores;
        `set_recall` moves it later.
    keep_examples : bool, default=True
        Without them the head is linear and the model holds no example's features, so it has no `explain` and no
        `novelty`. A table's model needs them.
    random_state : int, RandomState or None, default=0
        The seed of the templates, the samples and the hold-out.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted; or the tags' names or numbers.
    operating_points_ : dict
        For each class in `recall`, a record of its `threshold`, its left-out `recall` with a `recall_interval`, and
        the `false_alarms` and the `precision` that come with it.
    kind_ : str
        The kind of data.
    symmetry_ : str, Group or None
        The group under which predictions do not change.
    gain_ : {"ignore", "keep"} or None
        What became of gain; None for a table.
    network_ : Network or None
        Every stage between the resized, standardised input and the head; None for a table.
    choices_ : dict of str to str
        What `fit` chose, in words.
    validation_score_ : float
        The accuracy to expect on new data, from left-out examples.
    validation_interval_ : tuple of (float, float)
        A 95% interval for it.
    baseline_score_ : float
        The score of always guessing the commonest class.
    validation_predictions_ : Predictions
        A record of the left-out training `rows` and their predicted `values`.
    validation_metrics_ : dict
        The `accuracy`, `balanced_accuracy`, `auc`, `average_precision`, `log_loss` and each class's `recall` of those.
    feature_importances_ : ndarray of shape (n_features_in_,)
        For a table, each column's share of what the columns add to left-out predictions.
    holds_examples_ : bool
        Whether the model keeps its training examples, as features.
    example_names_ : tuple of str or None
        Their files' names, if those are known.
    n_features_in_ : int
        For a table, the number of its columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = HKMClassifier(effort="low").fit(digits.images[:300], digits.target[:300])
    >>> model.score(digits.images[300:600], digits.target[300:600]) > 0.85
    True
    """

    def __init__(
        self,
        *,
        kind: str = "auto",
        symmetry: str | Group | None = "auto",
        gain: str = "auto",
        effort: str = "medium",
        resolution: int | str = "auto",
        network: Network | None = None,
        backbone: str | None = None,
        channels_first: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        recall: Mapping[Any, float] | None = None,
        keep_examples: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.kind = kind
        self.symmetry = symmetry
        self.gain = gain
        self.effort = effort
        self.resolution = resolution
        self.network = network
        self.backbone = backbone
        self.channels_first = channels_first
        self.class_weight = class_weight
        self.recall = recall
        self.keep_examples = keep_examples
        self.random_state = random_state

    def _checked_task(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        task = (self._tags if is_indicator(y) else self._task)(y, count, sample_weight, groups)
        wanted_recalls(self.recall, self.classes_.tolist())  # a mistake in it costs no fit
        if len(alone := self.classes_[task.targets.sum(axis=0) == 1].tolist()):
            names = ", ".join(map(repr, alone[:5])) + (f" and {len(alone) - 5:,} more" if len(alone) > 5 else "")
            warnings.warn(f"Only one example of class {names}: too few to learn or to judge it well.", stacklevel=4)
        return task

    def _tags(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        if self.class_weight is not None:
            raise InputError("class_weight weighs classes, but y holds tags. To find more of a rare tag, set recall.")
        self.classes_, present = encode_tags(y, count)
        weights = check_weights(sample_weight, count)
        return Tags(present.astype(np.float64), weights, group_codes(groups, count, weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@stored
class HKMRegressor(Automatic, DiagnosedNumbers, Regressor):
    """Images, series or rows in; an invariant model of one number or several out, with no settings to tune.

    Parameters
    ----------
    kind : {"auto", "image", "series", "table"}, default="auto"
        "auto" takes 2-D data as a table, and 3-D or 4-D data as images.
    symmetry : "auto", str, Group or None, default="auto"
        The group under which predictions are exactly invariant, such as "flip" or "d4". "auto" chooses one by
        left-out loss. Tables have none.
    gain : {"auto", "ignore", "keep"}, default="auto"
        Under "ignore", predictions are exactly invariant to a positive factor on each band or channel, such as
        exposure, white balance or loudness. "auto" ignores gain unless keeping it is clearly better, and keeps it
        for a given `network`.
    effort : {"low", "medium", "high"}, default="medium"
        How many features are computed and how many settings are weighed.
    resolution : "auto" or int, default="auto"
        For images, the side of a square with as many pixels as are read. The global reading takes at most 128; more
        calls for the local reading, which takes up to the images' own size.
    network : Network, optional
        For images and series, a network to use in place of the recipe's own.
    backbone : str, optional
        For images, the name or the folder of a pretrained network whose features join the recipe's.
    channels_first : bool, default=False
        Whether arrays have their channels before their positions, as PyTorch's and aeon's do.
    keep_examples : bool, default=True
        Without them the head is linear and the model holds no example's features, so it has no `explain` and no
        `novelty`. A table's model needs them.
    random_state : int, RandomState or None, default=0
        The seed of the templates, the samples and the hold-out.

    Attributes
    ----------
    kind_ : str
        The kind of data.
    symmetry_ : str, Group or None
        The group under which predictions do not change.
    gain_ : {"ignore", "keep"} or None
        What became of gain; None for a table.
    network_ : Network or None
        Every stage between the resized, standardised input and the head; None for a table.
    choices_ : dict of str to str
        What `fit` chose, in words.
    validation_score_ : float
        The R² to expect on new data, from left-out examples.
    validation_interval_ : tuple of (float, float)
        A 95% interval for it.
    baseline_score_ : float
        The score of always guessing the mean.
    validation_predictions_ : Predictions
        A record of the left-out training `rows` and their predicted `values`.
    validation_metrics_ : dict
        The `rmse`, `mae` and `r2` of those.
    feature_importances_ : ndarray of shape (n_features_in_,)
        For a table, each column's share of what the columns add to left-out predictions.
    holds_examples_ : bool
        Whether the model keeps its training examples, as features.
    example_names_ : tuple of str or None
        Their files' names, if those are known.
    n_features_in_ : int
        For a table, the number of its columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = HKMRegressor(effort="low").fit(X[:300], y[:300])
    >>> model.score(X[300:], y[300:]) > 0.4
    True
    >>> model.predict_interval(X[300:], coverage=0.9).shape
    (142, 2)
    """

    def __init__(
        self,
        *,
        kind: str = "auto",
        symmetry: str | Group | None = "auto",
        gain: str = "auto",
        effort: str = "medium",
        resolution: int | str = "auto",
        network: Network | None = None,
        backbone: str | None = None,
        channels_first: bool = False,
        keep_examples: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.kind = kind
        self.symmetry = symmetry
        self.gain = gain
        self.effort = effort
        self.resolution = resolution
        self.network = network
        self.backbone = backbone
        self.channels_first = channels_first
        self.keep_examples = keep_examples
        self.random_state = random_state

    def _checked_task(self, y: Any, count: int, sample_weight: Any, groups: Any) -> Task:
        task = self._task(y, count, sample_weight, groups)
        self.target_mean_, self.target_scale_ = task.mean_and_scale()
        self.target_bounds_ = kept_bounds(task.targets)
        return replace(task, targets=(task.targets - self.target_mean_) / self.target_scale_)

    def _scores(self, X: Any) -> np.ndarray:
        return self.numbers_of(self._model_scores(X))
