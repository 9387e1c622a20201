"""PatchCore (Roth et al. 2022) on a ResNet's second and third stages, as a peer for benchmarks/detection.py.

It follows the paper: features averaged over 3 x 3 cells, a greedy coreset of 1% chosen under a random projection, the
distance to the nearest entry, and a map blurred by 4 pixels. The fourth stage is never run, and the coreset is
found by a quicker way to the same choice. An image has two scores: its largest distance, and that reweighted by the
nearest entry's neighbours. The benchmark takes the better.
"""

import re

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

RESNET_18, RESNET_50 = "timm/resnet18.a1_in1k", "microsoft/resnet-50"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CORESET, PROJECTED, NEIGHBOURS, BLUR = 0.01, 128, 9, 4
SHORTLIST = 2048

# From timm's names of a ResNet-18's weights to those of transformers.
RENAMED = (
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers"),
    (r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


def resnet(name):
    from transformers import ResNetConfig, ResNetModel

    if name != RESNET_18:
        return ResNetModel.from_pretrained(name)
    model, weights = ResNetModel(ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")), {}
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors")).items():
        for pattern, replacement in RENAMED:
            key = re.sub(pattern, replacement, key)
        weights[key] = tensor
    model.load_state_dict({key: tensor for key, tensor in weights.items() if not key.startswith("fc.")})
    return model


def coreset(points, count):
    """Each is the point farthest from those before. While that is surely on a shortlist, the others can wait."""
    squares, chosen, new = (points**2).sum(1), [], [0]
    least = torch.full_like(squares, torch.inf)
    while len(chosen := chosen + new) < count:
        found = [torch.addmm(squares[new], part, points[new].T, alpha=-2).amin(1) for part in points.split(SHORTLIST)]
        least = torch.minimum(least, torch.cat(found) + squares)
        far, rows = least.topk(min(SHORTLIST, len(least)))
        listed, own, bar, new = points[rows], squares[rows], far[-1], []
        while len(chosen) + len(new) < count and far[at := far.argmax()] >= bar:
            new.append(int(rows[at]))
            far = torch.minimum(far, torch.addmv(own + own[at], listed, listed[at], alpha=-2))
    return chosen


class PatchCore:
    """It reads image files, at the `size` (height, width)."""

    def __init__(self, name, size):
        self.model, self.size = resnet(name).eval().to(memory_format=torch.channels_last), size

    @torch.inference_mode()
    def features(self, file):
        """(rows, columns, channels)."""
        image = Image.open(file)
        image = (image if image.mode == "L" else image.convert("RGB")).resize(self.size[::-1], Image.BILINEAR)
        pixels = (np.asarray(image.convert("RGB"), np.float32) / 255 - MEAN) / DEVIATION
        first, second, third, _ = self.model.encoder.stages
        fine = second(first(self.model.embedder(torch.from_numpy(pixels[None]).permute(0, 3, 1, 2))))
        fine, coarse = (functional.avg_pool2d(state, 3, 1, 1) for state in (fine, third(fine)))
        coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return torch.cat([fine, coarse], 1)[0].permute(1, 2, 0)

    @torch.inference_mode()
    def fit(self, files):
        cells = torch.cat([self.features(file).flatten(0, 1) for file in files])
        points = cells @ torch.randn(cells.shape[1], PROJECTED, generator=torch.Generator().manual_seed(0))
        self.memory = cells[coreset(points, int(CORESET * len(cells)))]
        self.squares = (self.memory**2).sum(1)
        return self

    @torch.inference_mode()
    def inspect(self, file):
        """Both scores, and the map of distances, which is still to be enlarged and blurred."""
        features = self.features(file)
        cells = features.flatten(0, 1)
        rest, nearest = torch.addmm(self.squares, cells, self.memory.T, alpha=-2).min(1)
        distances = (rest + (cells**2).sum(1)).clamp(0).sqrt()
        worst = distances.argmax()
        around = (self.squares - 2 * self.memory @ self.memory[nearest[worst]]).topk(NEIGHBOURS, largest=False).indices
        weight = 1 - (self.memory[around] - cells[worst]).norm(dim=1).softmax(0)[0]
        return (float(distances[worst]), float(weight * distances[worst])), distances.view(features.shape[:2]).numpy()
