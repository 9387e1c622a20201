"""What an automatic regressor predicts, and says of its predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from hkm.auto.trust.conformal import bound, check_coverage
from hkm.auto.trust.estimate import estimate
from hkm.auto.trust.explanation import NumberOutputs, Outputs
from hkm.auto.trust.intervals import margins
from hkm.auto.trust.methods import Diagnosed, Predictions
from hkm.machines.regression import Regression
from hkm.runtime.errors import check_count


class DiagnosedNumbers(Diagnosed):
    """`target_bounds_` (2, outputs) is None in a model of format 1, whose intervals are also even on both sides."""

    target_mean_: np.ndarray
    target_scale_: np.ndarray
    target_shape_: tuple[int, ...]
    target_bounds_: np.ndarray | None

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Intervals that hold the truth as often as asked.

        They are wider where nearby examples were hard to predict, and far from all examples; a model that keeps no
        examples gives one width. They reach farther on the side where the errors do, and stop at a bound that the
        targets plainly keep, such as 0.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.
        coverage : float, default=0.9
            The share of inputs for which the truth should be held.

        Returns
        -------
        ndarray of shape (n, 2) or (n, targets, 2)
            Lower and upper bounds.
        """
        coverage, X = check_coverage(coverage), self._inputs(X)
        if self._examples is None:
            known, scores, spreads = self.training_.left_out, self.model_.scores(X), np.ones(1)
            errors = self.training_.answers[known.rows] - known.scores
        else:
            scores, spreads = self._neighbourhood.scores_and_spreads(X)
            errors = self._neighbourhood.relative_errors
        if self.target_bounds_ is None:
            below = above = bound(np.abs(errors), coverage)
        else:
            scores, (below, above) = self._bounded(scores), margins(errors, coverage)
        return np.stack([self.labels_of(scores - spreads * below), self.labels_of(scores + spreads * above)], axis=-1)

    @property
    def validation_predictions_(self) -> Predictions:
        left_out = self.training_.left_out
        return Predictions(left_out.rows.copy(), self.labels_of(left_out.scores))

    @property
    def validation_metrics_(self) -> dict[str, Any]:
        judged = self.training_.judged
        task = Regression(self.numbers_of(judged.targets), judged.weights)
        return task.metrics(self.numbers_of(self.training_.left_out.scores))

    @property
    def output_count(self) -> int:
        return len(self.target_mean_)

    @property
    def map_labels(self) -> list[Any]:
        named = getattr(getattr(self, "reading_", None), "targets", ())
        return list(named if len(named) == self.output_count else range(1, self.output_count + 1))

    def cautions(self) -> list[str]:
        useless = (
            f"This model may be no better than guessing the mean: its left-out R² is {self.validation_score_:.2f}."
        )
        return [useless] * (self.validation_interval_[0] <= 0) + super().cautions()

    def labels_of(self, answers: np.ndarray) -> np.ndarray:
        return self.numbers_of(answers).reshape(-1, *self.target_shape_)

    def numbers_of(self, scores: np.ndarray) -> np.ndarray:
        numbers = scores * self.target_scale_ + self.target_mean_
        return numbers if self.target_bounds_ is None else np.clip(numbers, *self.target_bounds_)

    def _bounded(self, scores: np.ndarray) -> np.ndarray:
        assert self.target_bounds_ is not None
        return np.clip(scores, *((self.target_bounds_ - self.target_mean_) / self.target_scale_))

    def _assess(self, optimism: float) -> None:
        scores = self._bounded(self.training_.left_out.scores)
        self.training_ = training = replace(self.training_, left_out=replace(self.training_.left_out, scores=scores))
        self._set_estimate(estimate(training.judged, scores, optimism, in_turn=training.in_turn))

    def _outputs(self, output: int) -> Outputs:
        output = check_count("output", output, least=0, most=self.output_count - 1)
        return NumberOutputs(
            output, float(self.target_mean_[output]), float(self.target_scale_[output]), self.numbers_of
        )
