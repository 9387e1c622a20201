"""Why a model predicts what it does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hkm.auto.trust.influence import Influence
from hkm.runtime.codec import stored
from hkm.runtime.progress import stage
from hkm.runtime.tiles import spans, stack_tiles


@stored("TrainingExample")
@dataclass(frozen=True)
class Example:
    """The training example `index`, with its file's `name` if that is known, and its `part` of a score."""

    index: int
    name: str | None
    label: Any
    part: float


@stored
@dataclass(frozen=True)
class Explanation:
    """For classes, `score` is the lead of the `prediction` over its nearest `rival`; for a regression, the prediction.

    `supporting` examples raise the score and `opposing` ones lower it, the most telling first. All the examples' parts
    add up to the lead, or to the prediction less the training mean. `evidence` has a credit for each cell of an even
    grid over an image or a series, or for each column of a table, and adds up to `score - blank`.
    """

    prediction: Any
    rival: Any
    score: float
    supporting: tuple[Example, ...]
    opposing: tuple[Example, ...]
    evidence: np.ndarray | None
    blank: float | None


@dataclass(frozen=True)
class Outputs:
    """What the scores stand for: `classes`, or else the target `output`, whose values are mean + scale * score."""

    classes: list[Any] | None
    output: int = 0
    mean: float = 0.0
    scale: float = 1.0

    def contrast(self, scores: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """The vector whose product with scores is to be explained, the prediction and its rival."""
        vector = np.zeros(len(scores))
        if self.classes is None:
            vector[self.output] = self.scale
            return vector, float(self.mean + vector @ scores), None
        best, rival = np.argsort(-scores, kind="stable")[:2]
        vector[[best, rival]] = 1, -1
        return vector, self.classes[best], self.classes[rival]

    def label(self, answer: Any) -> Any:
        return float(self.mean + self.scale * answer[self.output]) if self.classes is None else self.classes[answer]


def explanations(
    influence: Influence, X: Any, outputs: Outputs, names: Sequence[str] | None, count: int, evidence: bool
) -> Iterator[Explanation]:
    examples, answers = influence.examples, influence.training.answers
    points = examples.points(X)
    credits_of = examples.model.evidence(X) if evidence else None

    def most_important(weights: np.ndarray, parts: np.ndarray, sign: int) -> tuple[Example, ...]:
        places = np.flatnonzero(sign * parts > 0)
        # A negative weight only offsets what a closer example brings, so it says less of this input.
        places = places[np.lexsort((-np.abs(parts[places]), weights[places] < 0))[:count]]
        return tuple(
            Example(int(row), None if names is None else names[row], outputs.label(answers[row]), float(part))
            for row, part in zip(examples.rows[places], parts[places])
        )

    with stage("Explaining", len(points)) as advance:
        for span in spans(len(points), examples.tile_rows(points)):
            numbers = np.arange(span.start, span.stop)
            some = stack_tiles(lambda part: points[numbers[part]], (len(numbers), points.shape[1]), 8)  # noqa: B023
            all_scores = examples.scores(some)
            vectors = np.array([outputs.contrast(scores)[0] for scores in all_scores])
            for number, scores, weights, parts in zip(numbers, all_scores, *examples.parts(some, vectors, influence)):
                vector, prediction, rival = outputs.contrast(scores)
                found, blank = None, None
                if credits_of is not None:
                    credits, empty = credits_of(number)
                    found, blank = credits @ vector, float(outputs.mean + empty @ vector)
                score = float(outputs.mean + scores @ vector)
                sides = most_important(weights, parts, 1), most_important(weights, parts, -1)
                yield Explanation(prediction, rival, score, *sides, found, blank)
                advance(1)
