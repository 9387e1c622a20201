"""A pretrained image model, read at a few depths."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hkm.layers import Root
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current
from hkm.torch import hub, timm_models
from hkm.torch.encoder import Encoder
from hkm.torch.geometry import array
from hkm.torch.middle import middle_maps
from hkm.torch.plain import apply
from hkm.torch.threads import torch_threads

STAGES = 4

Sides = tuple[int, ...]

_CPU = torch.device("cpu")
_loading = threading.Lock()  # while it builds a model, transformers changes PyTorch's defaults for all threads


class Pretrained:
    """Its own preprocessing takes RGB in [0, 1] to `rgb @ mixing + offset`, at `side` pixels square.

    `fingerprint` is of its weights, and `identity` of its settings too. Any number of threads may use it.
    """

    def __init__(self, snapshot: hub.Snapshot) -> None:
        config = snapshot.settings[0].read_bytes()
        self.name, self.revision = snapshot.name, snapshot.revision
        self.fingerprint = hub.fingerprint(snapshot.weights)
        self.identity = hashlib.sha256(self.fingerprint.encode() + config).hexdigest()
        encoder = _encoder(json.loads(config), snapshot).eval()
        encoder.to(_CPU, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.side, self.mixing, self.offset = encoder.side, encoder.mixing, encoder.offset
        self._originals, self._lock = {_CPU: encoder}, threading.Lock()
        self._idle: dict[tuple[torch.device, int | Sides], list[Encoder]] = defaultdict(list)
        self._faults: dict[int, str | None] = {}

    def side_near(self, wanted: float) -> int:
        """The side nearest to `wanted` that is a whole number of patches, or its own if it takes no other."""
        step = self._originals[_CPU].step
        for side in (min(self.side, step * max(2, round(wanted / step))), self.side):
            if side not in self._faults:
                self._faults[side] = self._fault(side)
            if self._faults[side] is None:
                return side
        raise InputError(f"{self.name} cannot be a backbone: {self._faults[side]}. Try 'facebook/dinov2-small'.")

    def stages(self, batch: np.ndarray, *, precision: str = "float32", find_channels: bool = True) -> list[np.ndarray]:
        """The `states`, each pooled to (n, columns). "bfloat16" is used only where it is faster."""
        if precision == "float32" or not self.gains_from_bfloat16():
            return self.states(batch, _pooled, find_channels=find_channels)
        # Such coarse rounding would make the order of sums visible, and that order follows the size of the batch.
        alone = [self.states(image[None], _pooled, bfloat16=True, find_channels=find_channels) for image in batch]
        return [np.concatenate(stage) for stage in zip(*alone)]

    def states(
        self,
        batch: np.ndarray,
        summary: Callable[[Tensor], Tensor],
        *,
        bfloat16: bool = False,
        find_channels: bool = True,
    ) -> list[np.ndarray]:
        """For preprocessed images (n, side, side, channels), a `summary` of the state after each quarter of the depth.

        A state is maps (n, channels, height, width), or tokens (n, tokens, channels) with any class token first.
        Without `find_channels`, maps are passed on with their axes as the model has them.
        """
        device = _device()
        with self._encoder(device, batch.shape[1]) as encoder, torch.inference_mode(), torch_threads():
            pixels = torch.from_numpy(np.require(batch, np.float32, ["C", "W"])).permute(0, 3, 1, 2).to(device)
            with torch.autocast(device.type, torch.bfloat16 if bfloat16 else None, enabled=bfloat16):
                states = encoder(pixels)
            if find_channels and not encoder.channels_first:
                states = _channels_first(states)
            depths = sorted({-(-(len(states) - 1) * stage // STAGES) for stage in range(1, STAGES + 1)})
            with torch.autocast(device.type, enabled=False):
                return [array(summary(states[depth].float())) for depth in depths]

    @property
    def step(self) -> int:
        """The sides that it takes are multiples of this."""
        return self._originals[_CPU].step

    def maps(self, batch: np.ndarray) -> list[np.ndarray]:
        """For preprocessed images of any proportions, its middle states as (n, rows, columns, channels)."""
        device = _device()
        with self._encoder(device, batch.shape[1:3]) as encoder, torch.inference_mode(), torch_threads():
            pixels = torch.from_numpy(np.require(batch, np.float32, ["C", "W"])).permute(0, 3, 1, 2).to(device)
            with torch.autocast(device.type, enabled=False):
                return [array(each) for each in middle_maps(encoder, pixels)]

    @staticmethod
    def gains_from_bfloat16() -> bool:
        """Whether it runs on a processor that multiplies bfloat16 itself. Others take several times as long."""
        abilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        return _device() == _CPU and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))

    @contextmanager
    def _encoder(self, device: torch.device, side: int | Sides) -> Iterator[Encoder]:
        """A copy for the calling thread alone, which shares the weights and has only ever seen this side.

        Some models keep things on themselves as they run: the states so far, or windows cut down to the image.
        """
        with self._lock:
            if device not in self._originals:
                self._originals[device] = deepcopy(self._originals[_CPU]).to(device)
            original, idle = self._originals[device], self._idle[device, side]
            weights = chain(original.parameters(), original.buffers())
            encoder = idle.pop() if idle else deepcopy(original, {id(tensor): tensor for tensor in weights})
        yield encoder
        idle.append(encoder)

    def _fault(self, side: int) -> str | None:
        trial = np.random.default_rng(0).standard_normal((1, side, side, len(self.offset)), np.float32)
        try:
            first, second = (np.hstack(self.stages(trial)) for _ in range(2))
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            return str(error)
        return None if np.allclose(first, second, atol=1e-3) else "its output is random, or not finite"


def _device() -> torch.device:
    return getattr(current().primitives, "device", _CPU)


def _channels_first(states: list[Tensor]) -> list[Tensor]:
    """The image is square, so two equal axes of a map are its sides. A cube has its axes as the other maps do."""

    def channel_axis(state: Tensor) -> int | None:
        _, first, middle, last = state.shape
        if middle not in (first, last):
            raise InputError(f"its states of shape {tuple(state.shape[1:])} are not maps of the image")
        return None if first == last else 1 if middle == last else 3

    axes = [channel_axis(state) if state.ndim == 4 else 0 for state in states]
    known = {axis for axis in axes if axis}
    if None in axes and len(known) != 1:
        raise InputError("its maps have as many channels as rows, so that the two cannot be told apart")
    return [state.movedim(axis or min(known), 1) if state.ndim == 4 else state for state, axis in zip(states, axes)]


def _pooled(state: Tensor) -> Tensor:
    """Of maps, the root of their mean. Of tokens, once normalised, the first (the class token) and the others' mean."""
    if state.ndim == 4:
        return apply(Root(floor=1e-3), state.mean((2, 3)))
    tokens = functional.layer_norm(state, state.shape[-1:])
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def open_pretrained(name: str, revision: str | None = None) -> Pretrained:
    """The model in a folder, or under a Hugging Face name."""
    snapshot = hub.locate(name, revision)
    try:
        stamps = [file.stat() for file in (*snapshot.settings, *snapshot.weights)]
        with _loading:
            return _open(snapshot, tuple((each.st_mtime_ns, each.st_size) for each in stamps))
    except ModuleNotFoundError as error:
        raise InputError(
            f"The backbone {name} needs the package {error.name or error}. Install hkm with its extra 'backbones'."
        ) from error
    except Exception as error:  # each kind of model has its own ways to fail
        reason = " ".join(str(error).strip().partition("\n\n")[0].split())[:400].rstrip(".")
        raise InputError(f"The backbone {name} cannot be loaded: {reason}.") from error


@lru_cache(1)
def _open(snapshot: hub.Snapshot, stamps: object) -> Pretrained:
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        return Pretrained(snapshot)


def _encoder(config: dict, snapshot: hub.Snapshot) -> Encoder:
    if timm_models.claims(config):
        return timm_models.TimmEncoder(config, snapshot.weights)
    from hkm.torch.transformers_models import TransformersEncoder  # it takes seconds to import

    return TransformersEncoder(config, snapshot.folder)
