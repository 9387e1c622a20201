"""The automatic estimators' answers about themselves."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hkm.auto.locating import Locating
from hkm.auto.previews import Preview
from hkm.auto.recipe import Model
from hkm.auto.trust.clusters import cluster_fall
from hkm.auto.trust.curve import learning_curve
from hkm.auto.trust.duplicates import Copies
from hkm.auto.trust.estimate import Estimate
from hkm.auto.trust.examples import Examples
from hkm.auto.trust.explanation import Explanation, Outputs, explanations
from hkm.auto.trust.influence import Influence
from hkm.auto.trust.labels import LabelAudit, audit
from hkm.auto.trust.neighbours import Neighbourhood
from hkm.auto.trust.training import Training
from hkm.runtime.errors import InputError, check_count
from hkm.schema.binding import drop_caches, stored


@stored
@dataclass(frozen=True)
class Predictions:
    """The `values` of the training `rows`, each from a fit that did not see it: probabilities, or numbers."""

    rows: np.ndarray
    values: np.ndarray


class Diagnosed(Locating):
    """What all tasks have in common. What is expensive is worked out when it is first asked for."""

    model_: Model
    training_: Training
    n_examples_: int
    example_names_: tuple[str, ...] | None
    cluster_fall_: float | None

    def labels_of(self, answers: np.ndarray) -> np.ndarray:
        """The task's answers, as the user gave them."""
        raise NotImplementedError

    @property
    def output_count(self) -> int:
        """How many targets or tags `explain` can be asked about."""
        raise NotImplementedError

    def _outputs(self, output: int) -> Outputs:
        raise NotImplementedError

    def _label_outputs(self, label: Any) -> Outputs:
        raise InputError("label names a class or a tag, and a regression has none. Choose a target with output.")

    def _assess(self, optimism: float) -> None:
        """Calibrate, and set the estimate, which choosing settings has made `optimism` too high."""
        raise NotImplementedError

    def _model_scores(self, X: Any) -> np.ndarray:
        X = self._inputs(X)
        return self.model_.scores(X)

    def _judge(self, training: Training, optimism: float) -> None:
        """Set what follows from the left-out scores."""
        drop_caches(self)
        self.training_, self.cluster_fall_ = training, None
        self._assess(optimism)

    def _check_clusters(self) -> None:
        self.cluster_fall_ = None if self._examples is None else cluster_fall(self._examples, self.training_)

    def _set_estimate(self, found: Estimate) -> None:
        self.validation_score_, self.validation_interval_ = found.score, found.interval
        self.baseline_score_ = found.baseline

    def cautions(self) -> list[str]:
        """What a user must be told before acting on this model."""
        if self.cluster_fall_ is None:
            return []
        own, lower = map(
            self.training_.task_type.score_text, (self.validation_score_, self.validation_score_ - self.cluster_fall_)
        )
        return [
            f"Many examples lie in tight clusters, as several shots of one thing do. The estimate is {own} with one "
            f"example left out at a time, but about {lower} with whole clusters left out. If new data will be of other "
            "things, expect the latter, and say which examples belong together with groups= (--leave-out-by)."
        ]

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

    def explain(
        self, X: Any, *, count: int = 5, evidence: bool = True, output: int = 0, label: Any = None
    ) -> list[Explanation]:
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
            Which of several targets or tags to explain.
        label : object, optional
            One of `classes_`. Its lead over the likeliest other class is explained, whatever is predicted.

        Returns
        -------
        list of Explanation
            Records of `prediction`, `rival`, `score`, `supporting`, `opposing`, `evidence`, `blank` and `label`.
        """
        X, count = self._inputs(X), check_count("count", count, least=0)
        self._need_examples("An explanation")
        outputs = self._outputs(output) if label is None else self._label_outputs(label)
        found = explanations(self._influence, X, outputs, self.example_names_, count, evidence)
        return [replace(each, label=label) for each in found]

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """Something for people to look at, for each input at `rows`."""
        return self.model_.previews(self._inputs(X), rows)

    def copies(self, X: Any, other: Any = None) -> Copies:
        """The inputs of `X` that copy an earlier one, and those of `other` that copy one of `X`."""
        return self.model_.copies(self._inputs(X), None if other is None else self._inputs(other))

    def learning_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts of examples, and the left-out score with each. No threshold plays a part."""
        self._need_examples("The learning curve")
        assert self._examples is not None
        return learning_curve(self._examples, self.training_, self._usual_score)

    @property
    def _usual_score(self) -> float:
        return self.validation_score_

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
