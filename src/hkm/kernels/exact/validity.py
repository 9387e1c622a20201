"""When the covariance recursion is the kernel of a network, and what to say when it is not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from hkm.layers.activations import Activation, Erf, Sign, Tanh
from hkm.layers.attention import Attention
from hkm.layers.base import Layer
from hkm.layers.linear import Templated
from hkm.layers.modes import Mode, is_linear
from hkm.runtime.errors import InputError


@dataclass(frozen=True)
class Site:
    """A layer and where it stands: "2", or "2 (branch 1, layer 0)"."""

    layer: Layer
    path: tuple[int, ...]

    def refusal(self, reason: str) -> InputError:
        inner = "; ".join(
            f"branch {branch}, layer {number}" for branch, number in zip(self.path[1::2], self.path[2::2])
        )
        where = f"Layer {self.path[0]} ({inner})" if inner else f"Layer {self.path[0]}"
        return InputError(
            f"{where}, {self.layer!r:.100}, has no exact kernel: {reason}. hkm.NetworkFeatures computes this "
            "network at a finite width."
        )


@dataclass(frozen=True)
class Law:
    """What is known of the distribution of one channel, over draws of the templates."""

    roots: frozenset[tuple[int, ...]]  # the nearest linear layers that it depends on; () is the input
    centred: bool
    gaussian: bool
    uniform: bool = True  # whether all channels have one mean

    @property
    def wide(self) -> bool:
        """False where the input's own few channels show through, over which no mean settles to a limit."""
        return () not in self.roots


INPUT = Law(frozenset({()}), centred=False, gaussian=False, uniform=False)


def after_linear(site: Site, layer: Templated) -> Law:
    if not layer.gaussian:
        raise site.refusal("its templates or biases are given or drawn from data, not Gaussian")
    return Law(frozenset({site.path}), centred=True, gaussian=True)


def after_activation(site: Site, layer: Activation, law: Law) -> Law:
    if not law.gaussian:
        raise site.refusal(
            "its input is not Gaussian. A Conv or a Dense layer just before it would make it so, as would one at the "
            "end of every branch of an Add there"
        )
    return replace(law, centred=is_odd(layer), gaussian=False)


def is_odd(layer: Activation) -> bool:
    return isinstance(layer, Erf | Sign | Tanh)


def after_centring(law: Law) -> Law:
    """Taking the mean over the channels away centres each of them only if they had one mean."""
    return replace(law, centred=law.centred or law.uniform)


def after_dropout(site: Site, law: Law) -> Law:
    if not law.wide:
        raise site.refusal("it acts on the input, whose few channels leave the kernel random. Put it after a layer")
    return replace(law, gaussian=False)


def after_attention(site: Site, layer: Attention) -> Law:
    """The scores are means over infinitely many keys, so they are fixed, and mix Gaussian values linearly."""
    if layer.queries is not None:
        raise site.refusal("with queries of its own, its scores stay random at any width. Leave queries out")
    after_linear(site, layer.keys)
    return after_linear(site, layer.values)


def after_add(site: Site, laws: Sequence[Law]) -> Law:
    """The mean product of two branches is known if they are independent, and one has the same mean in all channels."""
    for (i, one), (j, other) in combinations(enumerate(laws), 2):
        known_means = one.wide and other.wide and (one.uniform or other.uniform)
        if one.roots & other.roots or not (one.centred or other.centred or known_means):
            raise site.refusal(f"branches {i} and {j} are correlated. End one of them with a Conv or a Dense layer")
    return joint(laws)


def joint(laws: Sequence[Law]) -> Law:
    """What holds for each of `laws`, and so for a channel of their concatenation or their independent sum."""
    roots = frozenset().union(*(law.roots for law in laws))
    return Law(
        roots,
        centred=all(law.centred for law in laws),
        gaussian=all(law.gaussian for law in laws),
        uniform=all(law.uniform for law in laws),
    )


def mixture(law: Law) -> Law:
    """The law once unlike channels are taken for alike: a mixture of Gaussians is not Gaussian."""
    return replace(law, gaussian=False, uniform=law.centred)


def check_pooling(site: Site, mode: Mode) -> None:
    if not is_linear(mode):
        raise site.refusal(f"pooling by {mode!r} is not linear, as 'mean' and 'sum' are")
