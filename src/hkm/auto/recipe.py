"""What the automatic estimators ask of a recipe: `fit_<kind>(X, task, settings) -> Model`.

A recipe always gets its channels last, and regression targets with mean 0 and deviation 1.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hkm.layers import Group, Network
from hkm.machines.task import LeftOut

EFFORTS = ("low", "medium", "high")


class Model(Protocol):
    """A fitted recipe: a `@stored` frozen dataclass that holds all its preprocessing."""

    @property
    def network(self) -> Network | None: ...

    @property
    def symmetry(self) -> str | Group | None: ...

    @property
    def choices(self) -> dict[str, str]:
        """What the recipe chose or left out, as short labelled lines for people to read."""

    @property
    def left_out(self) -> LeftOut: ...

    def features(self, X: Any) -> np.ndarray:
        """The representation that the head sees, for inputs as the user gives them."""

    def scores(self, X: Any) -> np.ndarray:
        """Estimates of the task's targets, (n, outputs), computed a tile at a time."""


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, checked. `like` is a model whose network and settings are to be reused."""

    symmetry: str | Group | None = "auto"
    effort: str = "medium"
    network: Network | None = None
    seed: int = 0
    like: Any = None
    backbone: str | None = None
