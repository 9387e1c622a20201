"""Why a model predicts what it does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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
    grid over an image, a series or its spectrogram (the highest frequencies first), or for each column of a table, and
    adds up to `score - blank`. If a
    class or a tag was asked about, that is the `label`, and `score` is its lead, which may be below 0.
    """

    prediction: Any
    rival: Any
    score: float
    supporting: tuple[Example, ...]
    opposing: tuple[Example, ...]
    evidence: np.ndarray | None
    blank: float | None
    label: Any = None


class Contrast(NamedTuple):
    """What is explained is `base` plus the product of `vector` with the scores."""

    vector: np.ndarray
    base: float
    prediction: Any
    rival: Any = None


class Outputs(Protocol):
    """What a model's scores stand for."""

    def contrast(self, scores: np.ndarray) -> Contrast: ...

    def label(self, answer: Any) -> Any:
        """A training example's, as the user gave it."""


@dataclass(frozen=True)
class ClassOutputs:
    """`choose` gives the classes' numbers for rows of scores. The class `asked` about is by default the chosen."""

    classes: list[Any]
    choose: Callable[[np.ndarray], np.ndarray]
    asked: int | None = None

    def contrast(self, scores: np.ndarray) -> Contrast:
        chosen, vector = int(self.choose(scores[None])[0]), np.zeros(len(scores))
        asked = chosen if self.asked is None else self.asked
        rival = next(each for each in (chosen, *np.argsort(-scores, kind="stable")) if each != asked)
        vector[[asked, rival]] = 1, -1
        return Contrast(vector, 0.0, self.classes[chosen], self.classes[rival])

    def label(self, answer: Any) -> Any:
        return self.classes[answer]


@dataclass(frozen=True)
class TagOutputs:
    """The tag `output` is predicted from the score `boundary` up. If it is `asked` about, its presence is explained."""

    output: int
    boundary: float
    asked: bool = False

    def contrast(self, scores: np.ndarray) -> Contrast:
        present, vector = int(scores[self.output] >= self.boundary), np.zeros(len(scores))
        vector[self.output] = sign = 1 if present or self.asked else -1
        return Contrast(vector, -sign * self.boundary, present, int(sign < 0))

    def label(self, answer: Any) -> Any:
        return int(answer[self.output])


@dataclass(frozen=True)
class NumberOutputs:
    """The target `output` is mean + scale * score. `numbers` gives all targets so, but kept within their bounds."""

    output: int
    mean: float
    scale: float
    numbers: Callable[[np.ndarray], np.ndarray]

    def contrast(self, scores: np.ndarray) -> Contrast:
        vector = np.zeros(len(scores))
        vector[self.output] = self.scale
        return Contrast(vector, self.mean, self.label(scores))

    def label(self, answer: Any) -> Any:
        return float(self.numbers(answer)[self.output])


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
            vectors = np.array([outputs.contrast(scores).vector for scores in all_scores])
            for number, scores, weights, parts in zip(numbers, all_scores, *examples.parts(some, vectors, influence)):
                vector, base, prediction, rival = outputs.contrast(scores)
                found, blank = None, None
                if credits_of is not None:
                    credits, empty = credits_of(number)
                    found, blank = credits @ vector, float(base + empty @ vector)
                score = float(base + scores @ vector)
                sides = most_important(weights, parts, 1), most_important(weights, parts, -1)
                yield Explanation(prediction, rival, score, *sides, found, blank)
                advance(1)
