"""The automatic estimators' answers about themselves."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hkm.auto.previews import Preview
from hkm.auto.recipe import Model
from hkm.auto.trust.conformal import bound, check_coverage, class_sets
from hkm.auto.trust.curve import learning_curve
from hkm.auto.trust.duplicates import Copies
from hkm.auto.trust.estimate import estimate
from hkm.auto.trust.examples import Examples
from hkm.auto.trust.explanation import Explanation, Outputs, explanations
from hkm.auto.trust.influence import Influence
from hkm.auto.trust.labels import LabelAudit, audit
from hkm.auto.trust.neighbours import Neighbourhood
from hkm.auto.trust.training import Training
from hkm.machines.classification import Classification
from hkm.machines.task import Task
from hkm.runtime.errors import InputError, check_count
from hkm.schema.binding import drop_caches


class Diagnosed:
    """What all tasks have in common. What is expensive is worked out when it is first asked for."""

    model_: Model
    _calibrate: Any
    training_: Training
    example_names_: tuple[str, ...] | None

    def _inputs(self, X: Any) -> Any:
        """`X` as `model_` takes it, having checked that there is one."""
        raise NotImplementedError

    def labels_of(self, answers: np.ndarray) -> np.ndarray:
        """Classes' numbers or standardised targets, as the user gave them."""
        raise NotImplementedError

    def _outputs(self, output: int) -> Outputs:
        raise NotImplementedError

    def _judge(self, X: Any, task: Task, weights: np.ndarray | None, seed: int) -> None:
        """Set what follows from the left-out scores. `weights` are the examples' own, without their classes'."""
        drop_caches(self)
        self.training_ = training = Training.of(self.model_, X, task, seed)
        rows, scores = training.left_out.rows, training.left_out.scores
        self._calibrate(training.task(np.arange(len(training))), training.left_out)
        groups = None if training.groups is None else training.groups[rows]
        judged = type(task)(task.targets[rows], None if weights is None else weights[rows], groups)
        optimism = 0.0 if task.trials is None else task.trials.optimism(len(rows))
        found = estimate(judged, scores, optimism, in_turn=len(rows) == len(training.counted))
        self.validation_score_, self.validation_interval_ = found.score, found.interval
        self.baseline_score_ = found.baseline

    @property
    def holds_examples_(self) -> bool:
        """Whether the model keeps training examples, as features."""
        return self._examples is not None

    def audit_labels(self, X: Any = None) -> LabelAudit:
        """The training examples from the most suspicious down, with the labels that the others suggest for them.

        Parameters
        ----------
        X : array-like, list, data frame or image files, optional
            The training inputs. A very large model has left-out scores for only some, and needs these to judge all.

        Returns
        -------
        LabelAudit
            A record of `rows`, their `given` and `suggested` labels and `suspicion`, and how many are `likely` wrong.
        """
        check_is_fitted(self, "model_")
        training, fitted = self.training_, None
        if X is not None and len(X := self._inputs(X)) != len(training):
            raise InputError(f"X must be the {len(training):,} training inputs, in their order; got {len(X):,}.")
        judged = max(len(training.left_out.rows), len(self._examples or ()))
        if X is not None and judged < len(training.counted):
            fitted = self.model_.scores(X)
        found = audit(training, self._examples, fitted)
        return replace(found, given=self.labels_of(found.given), suggested=self.labels_of(found.suggested))

    def label_issues(self, X: Any = None) -> np.ndarray:
        """Rank the training examples by how doubtful their labels are.

        Parameters
        ----------
        X : array-like, list, data frame or image files, optional
            The training inputs. A very large model has left-out scores for only some, and needs these to judge all.

        Returns
        -------
        ndarray of shape (n_examples,)
            The indices of all training examples, the most suspicious first.
        """
        rows, training = self.audit_labels(X).rows, self.training_
        if len(rows) < len(training.counted):
            warnings.warn(
                f"Only the first {len(rows):,} of the {len(training):,} indices are ranked, since the model does not "
                "keep every example. Pass the training inputs to rank them all: label_issues(X).",
                stacklevel=2,
            )
        return np.concatenate([rows, np.setdiff1d(np.arange(len(training)), rows)])

    def novelty(self, X: Any) -> np.ndarray:
        """How unlike the training data each input is.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            From 0 to 100: the percentile among the left-out training examples.
        """
        X = self._inputs(X)
        self._need_examples("Novelty")
        return self._neighbourhood.novelty(X)

    def explain(self, X: Any, *, count: int = 5, evidence: bool = True, output: int = 0) -> list[Explanation]:
        """The examples that weigh most for and against each prediction, and where its evidence lies.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.
        count : int, default=5
            The number of training examples on each side.
        evidence : bool, default=True
            Whether to credit the parts of each input. For an image or a series that costs 100 to 150 predictions.
        output : int, default=0
            Which of several targets to explain.

        Returns
        -------
        list of Explanation
            Records of `prediction`, `rival`, `score`, `supporting`, `opposing`, `evidence` and `blank`.
        """
        X, count = self._inputs(X), check_count("count", count, least=0)
        self._need_examples("An explanation")
        return list(explanations(self._influence, X, self._outputs(output), self.example_names_, count, evidence))

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """Something for people to look at, for each input at `rows`."""
        return self.model_.previews(self._inputs(X), rows)

    def copies(self, X: Any, other: Any = None) -> Copies:
        """The inputs of `X` that copy an earlier one, and those of `other` that copy one of `X`."""
        return self.model_.copies(self._inputs(X), None if other is None else self._inputs(other))

    def learning_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts of examples, and the left-out score with each."""
        self._need_examples("The learning curve")
        assert self._examples is not None
        return learning_curve(self._examples, self.training_, self.validation_score_)

    def _need_examples(self, what: str) -> None:
        if self._examples is None:
            raise InputError(
                f"{what} needs the training examples, and this model keeps none. Fit it again without "
                "keep_examples=False (--no-examples)."
            )

    @cached_property
    def _examples(self) -> Examples | None:
        return self.model_.examples(self.training_)

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        assert self._examples is not None
        return Neighbourhood(self._examples, self.training_)

    @cached_property
    def _influence(self) -> Influence:
        assert self._examples is not None
        return Influence(self._examples, self.training_)


class DiagnosedClasses(Diagnosed):
    classes_: np.ndarray
    temperature_: float
    predict_proba: Any

    def predict_set(self, X: Any, coverage: float = 0.9, *, per_class: bool = False) -> np.ndarray:
        """Sets of classes that hold the true one as often as asked.

        Parameters
        ----------
        X : array-like, list, data frame or image files
            Inputs of the kind that `fit` was given.
        coverage : float, default=0.9
            The share of inputs for which the truth should be held.
        per_class : bool, default=False
            Whether that share must hold within every class, which takes larger sets.

        Returns
        -------
        ndarray of bool, shape (n, classes)
            Each row holds at least the predicted class.
        """
        coverage = check_coverage(coverage)
        return self.sets_of(self.predict_proba(X), coverage, per_class)

    def sets_of(self, chances: np.ndarray, coverage: float, per_class: bool) -> np.ndarray:
        """What `predict_set` gives for inputs with these probabilities."""
        known, labels = self.training_.left_out.scores, self.training_.answers[self.training_.left_out.rows]
        return class_sets(chances, Classification.probabilities(known, self.temperature_), labels, coverage, per_class)

    def labels_of(self, answers: np.ndarray) -> np.ndarray:
        return self.classes_[answers]

    def _outputs(self, output: int) -> Outputs:
        check_count("A classifier's output", output, least=0, most=0)
        return Outputs(self.classes_.tolist())


class DiagnosedRegression(Diagnosed):
    target_mean_: np.ndarray
    target_scale_: np.ndarray
    target_shape_: tuple[int, ...]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Intervals that hold the truth as often as asked.

        They are wider where nearby examples were hard to predict, and far from all examples. A model that keeps no
        examples gives one width.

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
            known, scores = self.training_.left_out, self.model_.scores(X)
            margins = bound(np.abs(self.training_.answers[known.rows] - known.scores), coverage)
        else:
            scores, spreads = self._neighbourhood.scores_and_spreads(X)
            margins = spreads * bound(self._neighbourhood.relative_errors, coverage)
        return np.stack([self.labels_of(scores - margins), self.labels_of(scores + margins)], axis=-1)

    def labels_of(self, answers: np.ndarray) -> np.ndarray:
        return (answers * self.target_scale_ + self.target_mean_).reshape(-1, *self.target_shape_)

    def _outputs(self, output: int) -> Outputs:
        output = check_count("output", output, least=0, most=len(self.target_mean_) - 1)
        return Outputs(None, output, float(self.target_mean_[output]), float(self.target_scale_[output]))
