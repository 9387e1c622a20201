"""The estimators' `locate`, and what the command line and the report need to show its maps."""

from typing import Any

from hkm.auto.maps import EvidenceMap


class Locating:
    """For an estimator whose `model_` has `locate`, `background` and `full_evidence`, as a `Model` does."""

    model_: Any

    def _inputs(self, X: Any) -> Any:
        """`X` as `model_` takes it, having checked that there is one."""
        raise NotImplementedError

    def batch_of(self, X: Any) -> Any:
        """A user's inputs as `model_` takes them, with their channels last."""
        return self._inputs(X)

    def locate(self, X: Any) -> list[EvidenceMap]:
        """Where in each image or series the evidence for each class, tag or target lies.

        Parameters
        ----------
        X : array-like, list or image files
            Inputs of the kind that `fit` was given.

        Returns
        -------
        list of EvidenceMap
            Records of `values`, (rows, columns, classes) or for a series (cells, classes), and `edges`: for each axis
            the cells' edges, in the input's own pixels or samples. A value above 0 speaks for its class.
        """
        X = self._inputs(X)
        return self.model_.locate(X)

    @property
    def map_labels(self) -> list[Any]:
        """A name for each output of a map."""
        raise NotImplementedError

    def sought_output(self, found: EvidenceMap) -> int:
        """The output that a map shows best: that with the highest peak, but for a class that only lacks the others."""
        peaks = found.values.reshape(-1, found.values.shape[-1]).max(axis=0)
        if (background := self.model_.background) is not None:
            peaks[background] = -float("inf")
        return int(peaks.argmax())

    @property
    def full_evidence(self) -> float:
        """The value of a map that is drawn in full colour, unless the map has higher ones."""
        return float(self.model_.full_evidence)
