"""The states in the middle of a pretrained model, as maps, without running the layers after them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.nn import functional

from hkm.runtime.errors import InputError
from hkm.torch.encoder import Encoder

_QUARTERS = (2, 3)  # earlier states know too little, and the last knows only the classes that it was trained on
_MOST_PREFIX = 8  # class and register tokens

# For each encoder that has run once, the names of the modules that give those states; () if there are none.
_sources: WeakKeyDictionary[Encoder, tuple[str, ...]] = WeakKeyDictionary()


class _Enough(Exception):
    """Ends a forward pass."""


def middle_maps(encoder: Encoder, pixels: Tensor) -> list[Tensor]:
    """Maps (n, rows, columns, channels). `encoder` must be the calling thread's alone, and see only this size."""
    states = _until(encoder, pixels, names) if (names := _sources.get(encoder)) else _traced(encoder, pixels)
    height, width = pixels.shape[2:]
    return [_as_map(state, height, width, encoder.channels_first) for state in states]


def _traced(encoder: Encoder, pixels: Tensor) -> list[Tensor]:
    """From a whole pass, which shows where the states come from."""
    outputs: list[tuple[str, Any]] = []
    names = [] if encoder in _sources else [name for name, _ in encoder.named_modules() if name]
    with _watching(encoder, names, lambda *output: outputs.append(output)):
        every = encoder(pixels)
    states = [every[depth] for depth in sorted({-(-(len(every) - 1) * quarter // 4) for quarter in _QUARTERS})]
    calls = Counter(name for name, _ in outputs)
    makers = [[name for name, output in outputs if output is state and calls[name] == 1] for state in states]
    _sources[encoder] = tuple(each[-1] for each in makers) if all(makers) else ()
    return states


def _until(encoder: Encoder, pixels: Tensor, names: tuple[str, ...]) -> list[Tensor]:
    found = {}

    def keep(name: str, output: Tensor) -> None:
        found[name] = output
        if len(found) == len(set(names)):
            raise _Enough

    with _watching(encoder, list(names), keep), suppress(_Enough):
        encoder(pixels)
    return [found[name] for name in names]


@contextmanager
def _watching(encoder: Encoder, names: list[str], see: Callable[[str, Any], None]) -> Iterator[None]:
    def hook(name: str, module: Any, inputs: Any, output: Any) -> None:
        see(name, output[0] if isinstance(output, tuple) and output else output)

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(encoder.get_submodule(name).register_forward_hook(partial(hook, name)))
        yield


def _as_map(state: Tensor, height: int, width: int, channels_first: bool) -> Tensor:
    """A map has the image's proportions, which shows its axes. Tokens are normalised, and laid out in rows."""
    grids = [(height // step, width // step) for step in range(1, min(height, width) + 1)]
    if state.ndim == 4 and (channels_first or tuple(state.shape[2:]) in grids):
        return state.permute(0, 2, 3, 1)
    if state.ndim == 4 and tuple(state.shape[1:3]) in grids:
        return state
    for rows, columns in grids if state.ndim == 3 else ():
        if height % rows == width % columns == 0 and 0 <= state.shape[1] - rows * columns <= _MOST_PREFIX:
            tokens = functional.layer_norm(state[:, -rows * columns :], state.shape[-1:])
            return tokens.unflatten(1, (rows, columns))
    raise InputError(f"its states of shape {tuple(state.shape[1:])} are not maps of the image")
