"""What an automatic classifier decides, and says of its decisions."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from hkm.auto.trust import cautions
from hkm.auto.trust.conformal import check_coverage, label_sets
from hkm.auto.trust.estimate import estimate_accuracy
from hkm.auto.trust.explanation import ClassOutputs, Outputs, TagOutputs
from hkm.auto.trust.methods import Diagnosed, Predictions
from hkm.auto.trust.operating import OperatingPoint, operating_points, thresholds_for, wanted_recalls
from hkm.data.names import listed
from hkm.machines.labelling import Calibration, Labelling
from hkm.machines.tags import Tags
from hkm.runtime.errors import InputError, check_count


class DiagnosedLabels(Diagnosed):
    """`recalls_` and `thresholds_` have a number for each of `classes_`, or NaN; they are None if none is set."""

    recall: Mapping[Any, float] | None
    classes_: np.ndarray
    temperature_: Any  # a number, or one for each tag
    offsets_: float | np.ndarray
    bend_: float
    recalls_: np.ndarray | None
    thresholds_: np.ndarray | None

    def predict(self, X: Any) -> np.ndarray:
        """The class of each input, or its tags, at the operating point.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n,), or (n, tags) of 0 and 1
            Labels of the type that `fit` was given.
        """
        return self.predictions_of(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, calibrated on the left-out training examples. The operating point does not change them.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n, classes) or (n, tags)
            In the order of `classes_`. Those of classes add up to 1.
        """
        return self._chances(self._model_scores(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class or tag.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n, classes), (n,) for two classes, or (n, tags)
            With two classes it is positive where `classes_[1]` is predicted, and with tags where the tag is.
        """
        scores, thresholds = self._model_scores(X), self.thresholds_
        if self.tagged:
            return scores - self._boundaries
        if scores.shape[1] > 2:
            return scores
        if thresholds is None:
            return scores[:, 1] - scores[:, 0]
        # The odds at which the second class takes over are its threshold over the first's, or 1 less the other.
        ends = np.where(np.isnan(thresholds), 1 - thresholds[::-1], thresholds)
        leads = (self.calibration.logits(scores) - np.log(np.maximum(ends, 1e-300))) * self.temperature_
        return leads[:, 1] - leads[:, 0]

    def predict_set(self, X: Any, coverage: float = 0.9, *, per_class: bool = False) -> np.ndarray:
        """Sets that hold the true class, or all the true tags, as often as asked.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.
        coverage : float, default=0.9
            The share of inputs for which the truth should be held.
        per_class : bool, default=False
            Whether that share must hold for the examples of every class or tag, which takes larger sets.

        Returns
        -------
        ndarray of bool, shape (n, classes) or (n, tags)
            Each row holds at least what `predict` gives.
        """
        coverage = check_coverage(coverage)
        return self.sets_of(self.predict_proba(X), coverage, per_class)

    def set_recall(self, recall: Mapping[Any, float] | None) -> Self:
        """Move the operating point of a fitted model, with no refit. The estimate and the metrics follow it.

        Parameters
        ----------
        recall : dict or None
            The share of each named class or tag to find, such as {"bad": 0.9}. None predicts the likeliest again.

        Returns
        -------
        self
        """
        check_is_fitted(self, "model_")
        optimism = self.validation_metrics_["accuracy"] - self.validation_score_
        self._operate(recall, optimism)
        self.recall = recall
        for caution in cautions.unsure(self._wanted, self.operating_points_):
            warnings.warn(caution, stacklevel=2)
        return self

    @property
    def operating_points_(self) -> dict[Any, OperatingPoint]:
        """For each class or tag whose recall is set: its threshold, and what that finds and costs."""
        if self.recalls_ is None or self.thresholds_ is None:
            return {}
        points = operating_points(self._judged, self.validation_predictions_.values, self.recalls_, self.thresholds_)
        return {self.classes_.tolist()[label]: point for label, point in points.items()}

    def operating_point_for(self, label: Any, recall: float) -> OperatingPoint:
        """What asking for this `recall` of one `label`, which has left-out examples, would give."""
        task, chances = self._judged, self.validation_predictions_.values
        wanted = wanted_recalls({label: recall}, self.classes_.tolist())
        (point,) = operating_points(task, chances, wanted, thresholds_for(task, chances, wanted)).values()
        return point

    @property
    def validation_predictions_(self) -> Predictions:
        left_out = self.training_.left_out
        return Predictions(left_out.rows.copy(), self._chances(left_out.scores))

    @property
    def validation_metrics_(self) -> dict[str, Any]:
        task, chances = self._judged, self.validation_predictions_.values
        return task.metrics(chances, task.choose(chances, self.thresholds_), self.classes_.tolist())

    @property
    def tagged(self) -> bool:
        """Whether an example has any number of tags, and not one class."""
        return hasattr(self, "training_") and self.training_.task_type is Tags

    def cautions(self) -> list[str]:
        task, metrics, points = self._judged, self.validation_metrics_, self.operating_points_
        useless = cautions.guessing(task, metrics, self.validation_interval_[0], self.baseline_score_)
        missed = [] if useless else cautions.missed(task, metrics["recall"], list(points))
        # Whoever sets one recall knows that the others pay for it.
        return [
            *useless,
            *([] if points and not self.tagged else missed),
            *cautions.unsure(self._wanted, points),
            *super().cautions(),
        ]

    def predictions_of(self, chances: np.ndarray) -> np.ndarray:
        """What `predict` gives for inputs with these probabilities."""
        return self.labels_of(self._task_type.choose(chances, self.thresholds_))

    def sets_of(self, chances: np.ndarray, coverage: float, per_class: bool) -> np.ndarray:
        """What `predict_set` gives for inputs with these probabilities."""
        known = self.validation_predictions_.values
        return label_sets(self._judged, known, chances, self.thresholds_, coverage, per_class)

    def labels_of(self, answers: np.ndarray) -> np.ndarray:
        return answers.astype(np.int64) if self.tagged else self.classes_[answers]

    def _assess(self, optimism: float) -> None:
        left_out = self.training_.left_out
        task = self.training_.task(left_out.rows)
        assert isinstance(task, Labelling)
        self.temperature_, self.offsets_, self.bend_ = task.calibrate(left_out.scores)
        self._operate(self.recall, optimism)

    def _operate(self, recall: Mapping[Any, float] | None, optimism: float) -> None:
        task, chances = self._judged, self.validation_predictions_.values
        wanted = wanted_recalls(recall, self.classes_.tolist())
        thresholds = thresholds_for(task, chances, wanted)
        self.recalls_, self.thresholds_ = (None if np.isnan(each).all() else each for each in (wanted, thresholds))
        answers = task.choose(chances, self.thresholds_)
        self._set_estimate(estimate_accuracy(task, answers, optimism, in_turn=self.training_.in_turn))

    def _outputs(self, output: int) -> Outputs:
        names = self.classes_.tolist()
        output = check_count(
            "output" if self.tagged else "A classifier's output", output, least=0, most=self.output_count - 1
        )
        if self.tagged:
            return TagOutputs(output, float(self._boundaries[output]))
        return ClassOutputs(names, lambda scores: self._task_type.choose(self._chances(scores), self.thresholds_))

    def _label_outputs(self, label: Any) -> Outputs:
        names = self.classes_.tolist()
        if np.ndim(label) or label not in names:
            raise InputError(f"label must be one of {listed(names, most=20)}; got {label!r:.80}.")
        asked = names.index(label)
        if self.tagged:
            return TagOutputs(asked, float(self._boundaries[asked]), asked=True)
        return replace(self._outputs(0), asked=asked)  # type: ignore[type-var]

    @property
    def output_count(self) -> int:
        return len(self.classes_) if self.tagged else 1

    @property
    def map_labels(self) -> list[Any]:
        return self.classes_.tolist()

    def _chances(self, scores: np.ndarray) -> np.ndarray:
        return self._task_type.link(self.calibration.logits(scores))

    @property
    def _boundaries(self) -> np.ndarray:
        """The score from which each tag is predicted."""
        thresholds = np.full(len(self.classes_), 0.5) if self.thresholds_ is None else self.thresholds_
        return self.calibration.scores(special.logit(np.nan_to_num(thresholds, nan=0.5)))

    @property
    def _usual_score(self) -> float:
        """The estimate for predicting whatever is likeliest."""
        task, chances = self._judged, self.validation_predictions_.values
        gains = 1.0 * task.hits(task.choose(chances)) - task.hits(task.choose(chances, self.thresholds_))
        return self.validation_score_ + float(np.average(gains, weights=task.weights))

    @property
    def _wanted(self) -> dict[Any, float]:
        shares = [] if self.recalls_ is None else self.recalls_.tolist()
        return {label: share for label, share in zip(self.classes_.tolist(), shares) if not np.isnan(share)}

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.temperature_, self.offsets_, self.bend_)

    @property
    def _task_type(self) -> type[Labelling]:
        assert issubclass(task_type := self.training_.task_type, Labelling)
        return task_type

    @property
    def _judged(self) -> Labelling:
        assert isinstance(task := self.training_.judged, Labelling)
        return task
