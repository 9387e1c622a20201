"""A pretrained image model, read at a few depths."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch.nn import functional

from hkm.layers import Root
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current
from hkm.torch import hub
from hkm.torch.geometry import array
from hkm.torch.plain import apply
from hkm.torch.threads import torch_threads

STAGES = 4

# These settings can name code to fetch, or weights in another format.
_IGNORED = ("_", "auto_map", "attn_implementation", "experts_implementation", "transformers_weights", "quantization")


class Pretrained:
    """Its own preprocessing takes RGB in [0, 1] to `rgb @ mixing + offset`, at `side` pixels square."""

    def __init__(self, folder: Path, weights: tuple[Path, ...]) -> None:
        self.fingerprint = hub.fingerprint(weights)
        self.model = _model(folder)
        self._copies = {self.model.device: self.model}
        # Black and the three primaries show all that the processor does to a colour, and the size it makes.
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        colours = [Image.new("RGB", (64, 64), colour) for colour in ("#000", "#f00", "#0f0", "#00f")]
        made = np.asarray(processor(colours, return_tensors="pt")["pixel_values"], np.float32)
        self.side = min(made.shape[2:])
        centre = made[:, :, made.shape[2] // 2, made.shape[3] // 2]
        self.offset, self.mixing = centre[0], centre[1:] - centre[0]
        resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"output_hidden_states": True, **({"interpolate_pos_encoding": True} if resizable else {})}

    def side_near(self, wanted: float) -> int:
        """The side nearest to `wanted` that is a whole number of patches, or its own if it takes no other."""
        step = getattr(self.model.config, "patch_size", 8)
        step = step if isinstance(step, int) else 8
        for side in (min(self.side, step * max(2, round(wanted / step))), self.side):
            trial = np.random.default_rng(0).standard_normal((1, side, side, len(self.offset)), np.float32)
            try:
                first, second = (np.hstack(self.stages(trial)) for _ in range(2))
            except (RuntimeError, ValueError, TypeError, AttributeError) as error:
                reason = str(error)
            else:
                if np.allclose(first, second, atol=1e-3):
                    return side
                reason = "its output is random, or not finite"
        raise InputError(f"{type(self.model).__name__} cannot be a backbone: {reason}. Try 'facebook/dinov2-small'.")

    def stages(self, batch: np.ndarray) -> list[np.ndarray]:
        """For preprocessed images (n, side, side, channels), the pooled states after each quarter of the depth."""
        with torch.inference_mode(), torch_threads():
            pixels = torch.from_numpy(np.require(batch, np.float32, ["C", "W"])).permute(0, 3, 1, 2)
            model = self._on(getattr(current().primitives, "device", self.model.device))
            states = model(pixel_values=pixels.to(model.device), **self.options).hidden_states
            depths = sorted({-(-(len(states) - 1) * stage // STAGES) for stage in range(1, STAGES + 1)})
            return [array(_pooled(states[depth])) for depth in depths]

    def _on(self, device: torch.device) -> Any:
        if device not in self._copies:
            self._copies[device] = deepcopy(self.model).to(device)
        return self._copies[device]


def _pooled(state: torch.Tensor) -> torch.Tensor:
    """Of maps, the root of their mean. Of tokens, once normalised, the first (the class token) and the others' mean."""
    if state.ndim == 4:
        return apply(Root(floor=1e-3), state.mean((2, 3)))
    tokens = functional.layer_norm(state, state.shape[-1:])
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def open_pretrained(name: str) -> Pretrained:
    """The model in a folder, or under a Hugging Face name."""
    folder, weights = hub.locate(name)
    files = (folder / hub.CONFIG, folder / hub.PREPROCESSING, *weights)
    try:
        return _open(
            folder.absolute(), weights, tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files)
        )
    except Exception as error:  # each kind of model has its own ways to fail
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"The backbone {name} cannot be loaded: {reason}.") from error


@lru_cache(1)
def _open(folder: Path, weights: tuple[Path, ...], stamps: object) -> Pretrained:
    with _silence(), torch.random.fork_rng(devices=[]):
        return Pretrained(folder, weights)


def _model(folder: Path) -> Any:
    def kept(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: entry for key, entry in entries.items() if not key.startswith(_IGNORED)}

    settings = json.loads((folder / hub.CONFIG).read_bytes(), object_hook=kept)
    if (kind := settings.pop("model_type", None)) not in transformers.CONFIG_MAPPING:
        raise InputError(f"transformers has no model of type {kind!r}, and hkm runs no code that comes with a model")
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        config=transformers.AutoConfig.for_model(kind, **settings),
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
        trust_remote_code=False,
        use_safetensors=True,
    )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key and "num_batches" not in key):
        raise InputError(f"its file lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return getattr(model, "vision_model", model).eval().to(memory_format=torch.channels_last)


@contextmanager
def _silence() -> Iterator[None]:
    """transformers reports an unused classifier on top of a backbone as if it were a fault."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
