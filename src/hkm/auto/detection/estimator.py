"""`HKMDetector`."""

import warnings
from dataclasses import replace
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from hkm.auto.detection.fitting import check_examples
from hkm.auto.detection.model import DetectorModel
from hkm.auto.detection.threshold import detection_figures, false_alarm_interval, threshold_for
from hkm.auto.kinds import Kind, kind_for, kind_named
from hkm.auto.locating import Locating
from hkm.auto.maps import EvidenceMap
from hkm.auto.previews import Preview
from hkm.auto.settings import checked_settings
from hkm.data.batches import as_batch, is_listed
from hkm.data.channels import channels_last
from hkm.data.images import LazyImages
from hkm.layers import Group, Network
from hkm.machines.supervised import group_codes
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_number
from hkm.runtime.sampling import RandomState

_FULL_EVIDENCE = 3.0  # spreads above the threshold, where hardly any good example reaches
_MOST_FALSE_ALARMS = 0.5
_ODD_EXAMPLE = 10.0  # deviations below the median, at which a good example is more likely a stray
_QUARTILE, _LEAST_DEVIATION = 0.674, 0.1  # of a normal distribution; and where many scores tie


@stored
class HKMDetector(Locating, OutlierMixin, BaseEstimator):
    """Good images, series or rows in; a detector of anything else out, which also shows where it is.

    Local features are compared with a compact memory of those of the good examples, and an input is as odd as its
    oddest place. The threshold comes from good examples that were left out of the memory in turn.

    Parameters
    ----------
    false_alarms : float, default=0.05
        The share of new good examples that may be flagged: above 0, and at most 0.5. `set_false_alarms` moves it later.
    kind : {"auto", "image", "series", "table"}, default="auto"
        "auto" takes 2-D data as a table, and 3-D or 4-D data as images.
    symmetry : "auto", str, Group or None, default="auto"
        A group of at most 16 transforms, such as "flip" or "d4", under which scores are exactly invariant. Each
        transform costs a pass. "auto" is none, since good examples cannot show that a turned one is good.
    gain : {"auto", "ignore", "keep"}, default="auto"
        Whether a positive factor on a band or channel is ignored. "auto" ignores it for images, whose light drifts,
        and keeps it for series, where loudness may be the fault, and with a `network`.
    effort : {"low", "medium", "high"}, default="medium"
        The size of the memory, and the resolution at which images are looked at.
    resolution : "auto" or int, default="auto"
        For images, the side of a square with as many pixels as are read. "auto" is at most 160, 256 or 448, by effort.
    network : Network, optional
        For images and series, a network whose maps are remembered in place of the recipe's own.
    backbone : str, optional
        For images, the name or the folder of a pretrained network whose middle stages are remembered instead.
    channels_first : bool, default=False
        Whether arrays have their channels before their positions, as PyTorch's and aeon's do.
    keep_examples : bool, default=True
        Without them the memory is a single Gaussian, which holds no example's features and finds less.
    random_state : int, RandomState or None, default=0
        The seed of the memory and of the folds.

    Attributes
    ----------
    offset_ : float
        The threshold: an input whose `score_samples` is lower is an anomaly.
    false_alarm_interval_ : tuple of (float, float)
        A 95% interval for the true share of false alarms, given how few examples or groups set the threshold.
    validation_rows_ : ndarray of shape (judged,)
        The training examples that were left out in turn: all, unless there were very many.
    validation_scores_ : ndarray of shape (judged,)
        Their `score_samples`, each from a memory that had not seen it.
    known_bad_scores_ : ndarray of shape (bad,)
        Those of the `known_bad` examples, if there were any.
    validation_metrics_ : dict
        The share of `false_alarms` among the left-out examples; with `known_bad` also the `recall`, a 95%
        `recall_interval`, the `auc` and the `average_precision`.
    kind_ : str
        The kind of data.
    symmetry_ : str, Group or None
        The group under which scores do not change.
    gain_ : str or None
        "ignore" or "keep"; None for a table.
    network_ : Network or None
        What makes the finest map of features from the resized, standardised input; None for a table or a backbone.
    choices_ : dict of str to str
        What `fit` chose, in words.
    holds_examples_ : bool
        Whether the memory holds features of the training examples.
    n_features_in_ : int
        For a table, the number of its columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.

    Examples
    --------
    >>> import numpy as np
    >>> plates = np.random.default_rng(0).normal(100, 5, (42, 64, 64))
    >>> plates[-1, 20, 30:55] -= 40  # a scratch
    >>> detector = HKMDetector().fit(plates[:40])
    >>> detector.predict(plates[40:]).tolist()
    [1, -1]
    >>> detector.locate(plates[41:])[0].spots(0, 1)[0].centre
    (20.0, 44.0)
    """

    model_: DetectorModel

    def __init__(
        self,
        *,
        false_alarms: float = 0.05,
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
        self.false_alarms = false_alarms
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

    def fit(self, X: Any, y: Any = None, *, known_bad: Any = None, groups: ArrayLike | None = None) -> Self:
        """Remember what good examples are like, and set the threshold.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Good examples: images (n, height, width) or (n, height, width, bands); series (n, length) or
            (n, length, channels); or a table (n, columns). Images and series of unequal sizes come as a list.
        y : None
            Ignored, as by scikit-learn's other detectors.
        known_bad : array-like, list, data frame or image files, optional
            Anomalies by which the detector is judged, in `validation_metrics_`. They change no score and no threshold.
        groups : array-like of shape (n,), optional
            Examples with the same value, such as views of one part, are left out together to set the threshold.

        Returns
        -------
        self
        """
        false_alarms, X = checked_false_alarms(self.false_alarms), as_batch(X)
        settings = checked_settings(self)
        kind = kind_for(self.kind, X, self.channels_first)
        kind.check(settings)
        if kind.detect is None:
            raise InputError(f"kind={kind.name!r} has no recipe for a detector.")
        _check_ignored(y, len(X))
        check_examples(len(X))
        X, codes = self._ordered(kind, X), group_codes(groups, len(X), None)
        model, rows, oddness = kind.detect(X, codes, settings)
        bad = np.empty(0) if known_bad is None else _known_bad_oddness(model, self._ordered(kind, as_batch(known_bad)))

        for name in [name for name in vars(self) if name.endswith("_")]:  # nothing of an earlier fit stays
            delattr(self, name)
        self.kind_, self.model_, self.n_examples_ = kind.name, model, len(X)
        self.n_groups_ = None if codes is None else len(np.unique(codes[rows]))
        self.validation_rows_, self.validation_scores_, self.known_bad_scores_ = rows, -oddness, -bad
        self.holds_examples_ = bool(self.keep_examples)
        self.normal_labels_: tuple[str, ...] = ()
        self.example_names_ = tuple(X.names) if isinstance(X, LazyImages) and self.keep_examples else None
        if isinstance(X, LazyImages) and X.reading is not None:
            self.reading_ = replace(X.reading, classify=True)
        if model.column_count is not None:
            self.n_features_in_ = model.column_count
        if model.column_names is not None:
            self.feature_names_in_ = np.array(model.column_names, object)
        self._set_threshold(false_alarms)
        for caution in self.cautions():
            warnings.warn(caution, stacklevel=2)
        return self

    def set_false_alarms(self, false_alarms: float) -> Self:
        """Move the threshold of a fitted detector, from the left-out scores that it kept.

        Parameters
        ----------
        false_alarms : float
            The share of new good examples that may be flagged. It also becomes the parameter of that name.

        Returns
        -------
        self
        """
        check_is_fitted(self, "model_")
        self._set_threshold(checked_false_alarms(false_alarms))
        self.false_alarms = false_alarms
        if caution := self._too_few():
            warnings.warn(caution, stacklevel=2)
        return self

    def _set_threshold(self, false_alarms: float) -> None:
        self.false_alarms_ = false_alarms
        self.offset_ = -threshold_for(-self.validation_scores_, false_alarms)

    def score_samples(self, X: Any) -> np.ndarray:
        """How normal each input is.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            Higher is more normal. A usual good example has about 0, and good ones spread about 1 below that.
        """
        X = self._inputs(X)
        return -self.model_.scores(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` less the threshold, `offset_`.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            Negative for an anomaly.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Whether each input is normal.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            1 for a normal input, and -1 for an anomaly.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def locate(self, X: Any) -> list[EvidenceMap]:
        """Where each image or series is unlike the good ones.

        Parameters
        ----------
        X : array-like, list or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        list of EvidenceMap
            Records of `values`, (rows, columns, 1) or for a series (cells, 1), and `edges`: for each axis the cells'
            edges, in the input's own pixels or samples. A value above 0 raises the alarm, and the highest is
            -`decision_function`.
        """
        X = self._inputs(X)
        return self.model_.locate(X, -self.offset_)

    @property
    def map_labels(self) -> list[Any]:
        return ["anomaly"]

    def sought_output(self, found: EvidenceMap) -> int:
        return 0

    @property
    def full_evidence(self) -> float:
        return _FULL_EVIDENCE

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """Something for people to look at, for each input at `rows`."""
        X = self._inputs(X)
        return self.model_.previews(X, rows)

    def cautions(self) -> list[str]:
        """What a user should know before relying on the threshold."""
        cautions = [self._too_few()]
        if len(strays := _strays(self.validation_scores_)):
            row = self.validation_rows_[self.validation_scores_.argmin()]
            name = f"example {row}" if self.example_names_ is None else self.example_names_[row]
            cautions.append(
                f"Far unlike all the other good examples: {len(strays):,}, above all {name}. Remove any that are bad, "
                "or their like will pass as normal."
            )
        return [caution for caution in cautions if caution]

    def _too_few(self) -> str | None:
        if len(self.validation_scores_) >= (needed := ceil(1 / self.false_alarms_) - 1):
            return None
        return (
            f"A share of {self.false_alarms_:.3g} of false alarms takes {needed:,} good examples to measure, and there "
            f"are {len(self.validation_scores_):,}. The threshold is extrapolated."
        )

    @property
    def validation_metrics_(self) -> dict[str, Any]:
        return detection_figures(-self.validation_scores_, -self.known_bad_scores_, -self.offset_)

    @property
    def false_alarm_interval_(self) -> tuple[float, float]:
        return false_alarm_interval(self.n_groups_ or len(self.validation_scores_), self.false_alarms_)

    @property
    def symmetry_(self) -> str | Group | None:
        return self.model_.group

    @property
    def gain_(self) -> str | None:
        return self.model_.gain

    @property
    def network_(self) -> Network | None:
        return self.model_.first_network

    @property
    def choices_(self) -> dict[str, str]:
        return dict(self.model_.choices)

    def _ordered(self, kind: Kind, X: Any) -> Any:
        return channels_last(X, kind.axes) if self.channels_first and kind.axes is not None else X

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._ordered(kind_named(self.kind_), as_batch(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.kind != "image"
        return tags


def checked_false_alarms(share: object, name: str = "false_alarms") -> float:
    if not 0 < (checked := check_number(name, share)) <= _MOST_FALSE_ALARMS:
        raise InputError(f"{name} is a share above 0 and at most {_MOST_FALSE_ALARMS}, such as 0.05; got {share!r}.")
    return checked


def _strays(scores: np.ndarray) -> np.ndarray:
    """Several of them would move the threshold, so they are measured by the better three quarters."""
    low, middle = np.quantile(scores, (0.25, 0.5))
    return np.flatnonzero(scores < middle - _ODD_EXAMPLE * max((middle - low) / _QUARTILE, _LEAST_DEVIATION))


def _check_ignored(y: Any, count: int) -> None:
    """Labels are ignored, as the contract has it, but bad examples in their place must not be."""
    if y is None or not hasattr(y, "__len__"):
        return
    first = y[0] if is_listed(y) and len(y) else 0
    if len(y) != count or np.size(first) > 1 or isinstance(y, LazyImages) or np.prod(getattr(y, "shape", ())[1:]) > 1:
        raise InputError("A detector ignores y, and this is not a label for each example. Give bad ones as known_bad=.")


def _known_bad_oddness(model: DetectorModel, known_bad: Any) -> np.ndarray:
    try:
        return model.scores(known_bad) if len(known_bad) else np.empty(0)
    except InputError as error:
        raise InputError(f"In known_bad: {error}") from None
