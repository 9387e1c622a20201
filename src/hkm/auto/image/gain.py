"""Whether the images' gain helps to tell them apart."""

import numpy as np

from hkm.auto.gain import keeping_is_better
from hkm.auto.head import probe, unit_gram
from hkm.auto.image.blocks import Block
from hkm.auto.image.intake import ImageIntake, resize
from hkm.features.fitting import fit_network
from hkm.features.plan import plan
from hkm.layers import Network
from hkm.machines.task import Task
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import map_tiles

_SIDE = 32  # pixels, at most: gain shows at any size
_WIDTH = 32  # templates in each block
_BLOCKS = (Block(3), Block(3, scale=2))  # one sees texture, and one brightness and colour, as in the final network
_GRIDS = (1, 3)  # judged together, since the grid is not chosen yet


def chosen_gain(intakes: dict[str, ImageIntake], sample: np.ndarray, task: Task, seed: int) -> str:
    """Judge both of `fit_intakes` on a `sample` that has passed the one that keeps gain."""
    shrink = min(1, _SIDE / np.sqrt(np.prod(sample.shape[1:3])))
    small = resize(sample, (max(1, round(shrink * sample.shape[1])), max(1, round(shrink * sample.shape[2]))))

    def losses(images: np.ndarray) -> np.ndarray:
        grams = []
        for block in _BLOCKS:
            layers = block.layers(images.shape[1:], _GRIDS, _WIDTH)
            network = fit_network(Network(layers), images, _WIDTH, generator(seed))
            features = plan(network, images.shape[1:]).map(images)
            grams += map(unit_gram, np.split(features, [2 * _WIDTH], axis=1))  # each template gives two signs
        return probe(np.mean(grams, axis=0), task)

    ignored, kept = map_tiles(losses, [without_gain(intakes, small), small])
    return "keep" if keeping_is_better(ignored, kept) else "ignore"


def without_gain(intakes: dict[str, ImageIntake], sample: np.ndarray) -> np.ndarray:
    """A `sample` that has passed the intake that keeps gain, nearly as the other would give it."""
    kept, ignored = intakes["keep"], intakes["ignore"]
    unmixing, out = np.linalg.pinv(kept.mixing.astype(np.float64)), np.empty_like(sample)
    for image, place in zip(sample, out):
        levelled, _ = ignored.levelled((image @ unmixing + kept.offset)[None])
        place[:] = (levelled[0] - ignored.offset) @ ignored.mixing
    return out
