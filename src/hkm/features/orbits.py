"""How an orbit of templates shares its work.

A network with a group is averaged over transforms g of its input. As conv(g x, t) = g conv(x, g^-1 t), the first
convolution can instead read the patches of x once and match them with the orbit of each template.

Mirrors save multiplications too. For a subgroup of 2 or 4 commuting mirrors h, a patch splits into parts p_k that
each h only keeps or negates, and <h p, t> = sum_k sign(h, k) <p_k, t_k>: one product's worth of multiplications
gives the responses to all of them.
"""

from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np
from scipy.linalg import hadamard

from hkm.layers import Group
from hkm.layers.base import Shape


def permutations(group: Group, shape: Shape) -> np.ndarray:
    """(order, size): row g holds p with (g x).ravel() = x.ravel()[p], for a rigid group."""
    return group.orbit(np.arange(prod(shape)).reshape(1, *shape)).reshape(-1, prod(shape))


def turns_axes(group: Group, axes: int) -> bool:
    """Whether some element swaps height and width."""
    if axes != 2:
        return False
    # In a 2 x 2 image, the first row then comes from a column, whose cells are two apart.
    return any(abs(move[0] - move[1]) == 2 for move in permutations(group, (2, 2, 1)))


@dataclass(frozen=True)
class Sharing:
    """`elements[c, h]` is the group element "mirror h, then coset leader c". The columns of the orthogonal `basis`
    between consecutive `splits` span the parts of a patch; there is no basis when there are no mirrors."""

    elements: np.ndarray
    basis: np.ndarray | None
    splits: np.ndarray


def share(group: Group | None, patch: Shape, *, use_mirrors: bool) -> Sharing:
    """Arrange a rigid group that acts on patches of this shape."""
    depth = prod(patch)
    if group is None:
        return Sharing(np.zeros((1, 1), np.intp), None, np.array([0, depth]))
    table = _multiplication_table(group, len(patch) - 1)
    on_patch = permutations(group, patch)
    for mirrors in _mirror_groups(table) if use_mirrors else ():
        parts = _parts(on_patch[mirrors])
        if all(part.size for part in parts):
            cosets = {frozenset(row): row for row in table[::-1][:, mirrors]}
            splits = np.cumsum([0, *(part.shape[1] for part in parts)])
            return Sharing(np.array(list(cosets.values())), np.hstack(parts), splits)
    return Sharing(np.arange(len(table))[:, None], None, np.array([0, depth]))


def _multiplication_table(group: Group, axes: int) -> np.ndarray:
    """table[c, h] is the element that does h and then c."""
    moves = permutations(group, (3,) * axes + (1,))
    number = {move.tobytes(): element for element, move in enumerate(moves)}
    return np.array([[number[first[then].tobytes()] for first in moves] for then in moves])


def _mirror_groups(table: np.ndarray) -> list[list[int]]:
    """Subgroups of commuting mirrors, largest first, each in the order of a Hadamard matrix's rows."""
    mirrors = [element for element in range(1, len(table)) if table[element, element] == 0]
    fours = [[0, a, b, table[a, b]] for a, b in combinations(mirrors, 2) if table[a, b] == table[b, a]]
    return fours + [[0, mirror] for mirror in mirrors]


def _parts(moves: np.ndarray) -> list[np.ndarray]:
    """For each pattern of signs, an orthonormal basis of the patches that the mirrors multiply by those signs."""
    count, depth = moves.shape
    leaders = np.flatnonzero(moves.min(axis=0) == np.arange(depth))
    parts = []
    for signs in hadamard(count):
        vectors = np.zeros((depth, len(leaders)))
        np.add.at(vectors, (moves[:, leaders], np.arange(len(leaders))), signs[:, None])
        norms = np.linalg.norm(vectors, axis=0)
        parts.append(vectors[:, norms > 0] / norms[norms > 0])
    return parts
