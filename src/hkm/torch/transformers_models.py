"""Pretrained models in the format of transformers. Nothing but the folder's own settings and weights is read."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from hkm.runtime.errors import InputError
from hkm.torch.encoder import PLAIN_STEP, Encoder

_OLDEST = (5, 5)  # as the extra requires. Earlier versions lose the states of some models, or mix up those of threads

# These settings can name code to fetch, or weights in another format.
_IGNORED = ("_", "auto_map", "attn_implementation", "experts_implementation", "transformers_weights", "quantization")
_IMAGE_PARTS = ("vision_model", "vision_encoder")  # of a model that also takes text or prompts


class TransformersEncoder(Encoder):
    channels_first = False

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        super().__init__()
        if tuple(map(int, transformers.__version__.split(".")[:2])) < _OLDEST:
            raise InputError(
                f"transformers {transformers.__version__} is too old. Install hkm with its extra 'backbones'"
            )
        with _silence():
            self.model = _model(_kept(config), folder)
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, local_files_only=True, trust_remote_code=False
            )
            # Black and the three primaries show all that the processor does to a colour, and the size it makes.
            colours = [Image.new("RGB", (64, 64), colour) for colour in ("#000", "#f00", "#0f0", "#00f")]
            made = np.asarray(processor(colours, return_tensors="pt")["pixel_values"], np.float32)
        self.side = min(made.shape[2:])
        centre = made[:, :, made.shape[2] // 2, made.shape[3] // 2]
        self.offset, self.mixing = centre[0], centre[1:] - centre[0]
        patch = getattr(self.model.config, "patch_size", None)
        self.step = patch if isinstance(patch, int) else PLAIN_STEP
        resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"output_hidden_states": True, **({"interpolate_pos_encoding": True} if resizable else {})}

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        return list(self.model(pixel_values=pixels, **self.options).hidden_states)


def _kept(entries: Any) -> Any:
    """Settings without those that reach beyond the folder."""
    if not isinstance(entries, dict):
        return entries
    inner = entries.get("backbone")
    if entries.get("model_type") == "timm_backbone" or (isinstance(inner, str) and not entries.get("backbone_config")):
        raise InputError(f"it is built on another model, {inner}. Give that one")
    return {key: _kept(entry) for key, entry in entries.items() if not key.startswith(_IGNORED)}


def _model(settings: dict[str, Any], folder: Path) -> Any:
    if (kind := settings.pop("model_type", None)) not in transformers.CONFIG_MAPPING:
        raise InputError(f"transformers has no model of type {kind!r}, and hkm runs no code that comes with a model")
    config = transformers.AutoConfig.for_model(kind, **settings)
    # Some models for text fetch their kernels as they are built, whatever `use_kernels` says.
    classes: Any = transformers.MODEL_MAPPING.get(type(config), ())
    classes = classes if isinstance(classes, tuple) else (classes,)
    if not any("pixel_values" in inspect.signature(each.forward).parameters for each in classes):
        raise InputError(f"a model of type {kind!r} does not take images")
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
        trust_remote_code=False,
        use_kernels=False,  # by default they are fetched from the hub
        use_safetensors=True,
    )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key and "num_batches" not in key):
        raise InputError(f"its file lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return next((getattr(model, part) for part in _IMAGE_PARTS if hasattr(model, part)), model)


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
