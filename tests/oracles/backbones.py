"""Tiny pretrained models with random weights, saved as their libraries save them."""

import json

import pytest

MEAN, DEVIATION = [0.2, 0.5, 0.7], [0.5, 0.25, 0.1]


def tiny(transformers, folder, kind="vit", seed=0, side=16, **saving):
    pytest.importorskip("torch").manual_seed(seed)
    if kind == "vit":
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
        config = transformers.ViTConfig(image_size=side, patch_size=side // 4, initializer_range=0.2, **sizes)
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return saved(transformers.AutoModelForImageClassification.from_config(config), folder, side, **saving)


def saved(model, folder, side, **saving):
    model.save_pretrained(folder, **saving)
    processor = {"image_processor_type": "ViTImageProcessor", "size": side, "image_mean": MEAN, "image_std": DEVIATION}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def downloaded(name):
    """A real model's name. The suite downloads nothing, so the test is skipped unless the model is here already."""
    if not isinstance(pytest.importorskip("huggingface_hub").try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded")
    return name
