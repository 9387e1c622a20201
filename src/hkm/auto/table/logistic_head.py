"""The fitted head of a table's classifier: the mean of a few kernel logistic regressions."""

from dataclasses import dataclass

import numpy as np

from hkm.auto.table.additive import AdditiveBasis
from hkm.auto.table.norm import TableNorm
from hkm.machines.cholesky import times_upper
from hkm.machines.logistic import inverse_root
from hkm.runtime.codec import stored
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_JITTER = 1e-4  # on the diagonal of the centres' kernel matrix, since centres may coincide
_LEAST_KERNEL = 1e-9  # products of smaller values would be subnormal in float32, which is slow


@stored("LogisticMember")
@dataclass(frozen=True)
class Member:
    """The scores intercept + basis(x) @ additive_coef + k(norm(x), centers) @ kernel_coef.

    Its prior is a sum of kernels: the basis's features with their `variances`, and `amplitude` times the norm's k.
    """

    norm: TableNorm
    centers: np.ndarray
    kernel_coef: np.ndarray
    additive_coef: np.ndarray
    intercept: np.ndarray
    variances: np.ndarray
    amplitude: float

    def scores(self, X: np.ndarray, additive_features: np.ndarray) -> np.ndarray:
        """For a few encoded rows and their features in the basis. The kernel is computed in the precision of `X`."""
        values = self.norm.kernel.block(self.norm(X), self.centers.astype(X.dtype))
        return values @ self.kernel_coef + additive_features @ self.additive_coef + self.intercept


@stored
@dataclass(frozen=True)
class LogisticHead:
    """`share` times the mean of the `members`' scores. The model adds a ridge machine's, times `ridge_share`."""

    basis: AdditiveBasis
    members: tuple[Member, ...]
    share: float = 1.0
    ridge_share: float = 0.0

    def __str__(self) -> str:
        first = self.members[0]
        return (
            f"logistic, the mean of {len(self.members)}: {len(self.basis):,} additive features and a Laplace kernel "
            f"of amplitude {first.amplitude:.2g} on {len(first.centers):,} centres"
        )

    def scores(self, X: np.ndarray, *, label: str | None = None) -> np.ndarray:
        """For encoded rows."""

        def work(span: slice) -> np.ndarray:
            some, features = X[span].astype(np.float64), self.basis(X[span]).astype(np.float64)
            return self.share * np.mean([member.scores(some, features) for member in self.members], axis=0)

        first = self.members[0]
        rows = rows_per_tile(8 * (2 * len(self.basis) + len(first.centers) + 4 * first.centers.shape[1]), most=512)
        return stack_tiles(work, (len(X), len(first.intercept)), rows, dtype=np.float64, label=label)


class Design:
    """A member's kernel as features: a one, the `basis`, and the Nystrom features of the norm's kernel on `centers`.

    The features are centred on the rows `X`, for the sake of float32, and `features` holds those of these rows.
    """

    def __init__(self, basis: AdditiveBasis, norm: TableNorm, centers: np.ndarray, X: np.ndarray) -> None:
        self.basis, self.norm, self.centers = basis, norm, centers
        among = np.maximum(norm.kernel.block(centers, centers), _LEAST_KERNEL).astype(np.float64)
        self.root = inverse_root(among, np.full(len(centers), _JITTER)).astype(np.float32)
        self.means = np.zeros(1 + len(basis) + len(centers), np.float32)
        self.features = self(X)
        self.means[1:] = self.features[:, 1:].mean(axis=0, dtype=np.float64)
        self.features -= self.means

    def __call__(self, X: np.ndarray) -> np.ndarray:
        features, split = np.ones((len(X), len(self.means)), np.float32), 1 + len(self.basis)
        for span in spans(len(X), rows_per_tile(4 * (features.shape[1] + 4 * self.centers.shape[1]), ideal_bytes=4e6)):
            values = self.norm.kernel.block(self.norm(X[span].astype(np.float32)), self.centers)
            features[span, 1:split] = self.basis(X[span])
            features[span, split:] = times_upper(np.maximum(values, _LEAST_KERNEL), self.root)
        features -= self.means
        return features

    def prior(self, variances: np.ndarray, amplitude: float) -> np.ndarray:
        """The variance of each feature's coefficient, given those for the basis."""
        return np.append(variances, np.full(len(self.centers), amplitude))

    def member(self, coef: np.ndarray, variances: np.ndarray, amplitude: float) -> Member:
        """The member that gives the scores features @ coef."""
        split = 1 + len(self.basis)
        return Member(
            norm=self.norm,
            centers=self.centers,
            kernel_coef=self.root @ coef[split:],
            additive_coef=coef[1:split],
            intercept=coef[0] - self.means @ coef,
            variances=variances,
            amplitude=amplitude,
        )
