"""How a kind of data goes into a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hkm.exporting.graph import Graph

Feeds = dict[str, np.ndarray]


class Example(NamedTuple):
    """One batch, as hkm's `X` with its channels last and as the graph's `feeds`."""

    X: Any
    feeds: Feeds


class Port(ABC):
    """The inputs of one model."""

    @abstractmethod
    def for_each(self, graph: Graph, work: Callable[[Any], Sequence[Any]]) -> list[Any]:
        """Declare the inputs, and stack what `work` gives for each item."""

    @abstractmethod
    def given(self, X: Any) -> Iterator[Example]:
        """Some of a user's data."""

    @abstractmethod
    def generated(self, rng: np.random.Generator) -> Iterator[Example]:
        """Inputs like the training ones, in several sizes if they may have them."""

    def described(self) -> dict[str, Any]:
        """What the file's metadata says of the inputs."""
        return {}
