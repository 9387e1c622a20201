"""Pretrained models in timm's format. timm is imported only for them."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from hkm.runtime.errors import InputError
from hkm.torch.encoder import PLAIN_STEP, Encoder

_DESCRIPTION = ("input_size", "fixed_input_size", "mean", "std")  # the other entries can name files to fetch
_IGNORED = ("checkpoint_path", "pretrained_cfg", "pretrained_strict")  # arguments that change what is loaded


def claims(config: dict[str, Any]) -> bool:
    return "architecture" in config and config.get("model_type", "timm_wrapper") == "timm_wrapper"


def repository(name: str) -> str | None:
    """Where the weights lie for a name such as "resnet18" or "resnet18.a1_in1k", if timm is here and knows it."""
    with suppress(InputError, RuntimeError):  # the latter for a tag that timm does not know
        return getattr(_timm().get_pretrained_cfg(name), "hf_hub_id", None)
    return None


class TimmEncoder(Encoder):
    channels_first = True

    def __init__(self, config: dict[str, Any], weights: tuple[Path, ...]) -> None:
        super().__init__()
        state = {key.removeprefix("timm_model."): tensor for path in weights for key, tensor in load_file(path).items()}
        self.model = _model(config, state)
        if not hasattr(self.model, "forward_intermediates"):
            raise InputError(f"timm does not give the inner states of {config['architecture']}")
        described = self.model.pretrained_cfg
        bands, *sides = described["input_size"]
        if bands != 3:
            raise InputError("it was not made for RGB images")
        mean, deviation = (np.broadcast_to(np.float32(described[key]), bands) for key in ("mean", "std"))
        self.side, self.mixing, self.offset = min(sides), np.diag(1 / deviation), -mean / deviation
        self.step = int(np.max(getattr(getattr(self.model, "patch_embed", None), "patch_size", PLAIN_STEP)))
        offered = "return_prefix_tokens" in inspect.signature(self.model.forward_intermediates).parameters
        self.has_class_token = offered and getattr(self.model, "num_prefix_tokens", 0) > 0

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        if not self.has_class_token:
            return self.model.forward_intermediates(pixels, intermediates_only=True)
        options = {"intermediates_only": True, "return_prefix_tokens": True, "output_fmt": "NLC"}
        return [torch.cat([first, rest], 1) for rest, first in self.model.forward_intermediates(pixels, **options)]


def _model(config: dict[str, Any], state: dict[str, Any]) -> Any:
    """Given the weights themselves, timm fetches nothing, and still renames those of its older versions."""
    timm, architecture, given = _timm(), config["architecture"], config.get("pretrained_cfg", config)
    if ":" in architecture or not timm.is_model(architecture):
        raise InputError(f"timm has no model {architecture!r}, and hkm runs no code that comes with a model")
    if not state:
        raise InputError("its file holds no weights")
    description = {key: given[key] for key in _DESCRIPTION if key in given}
    arguments = {key: entry for key, entry in (config.get("model_args") or {}).items() if key not in _IGNORED}

    def create(classes: int, **more: Any) -> Any:
        """timm notices missing weights only if the model has as many classes as its description says."""
        source = {"state_dict": state, "custom_load": False, "num_classes": classes, "label_offset": 0}
        return timm.create_model(
            architecture,
            pretrained=True,
            pretrained_cfg_overlay=description | source,
            **{**arguments, **more, "num_classes": classes},
        )

    def resizable(classes: int) -> Any:
        if description.get("fixed_input_size"):
            with suppress(TypeError):  # only some can resample their position embeddings
                return create(classes, dynamic_img_size=True)
        return create(classes)

    try:
        model = resizable(config.get("num_classes", given.get("num_classes", 0)))
    except RuntimeError:  # transformers saves such a model without its classifier
        model = resizable(0)
    model.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
    return model


def _timm() -> Any:
    try:
        import timm
    except ModuleNotFoundError as error:
        raise InputError(f"it needs the package {error.name}. Install hkm with its extra 'backbones'") from None
    except (ImportError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"timm does not import ({error}). Install a torchvision that was built for PyTorch {torch.__version__}"
        ) from error
    return timm
