"""A pretrained backbone as a model file holds it: a name, a fingerprint and how images are fed to it."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from hkm.auto.image import backbone_cache
from hkm.auto.image.intake import ImageIntake, Range, resize
from hkm.data.images import Images
from hkm.layers import Group
from hkm.layers.groups import as_group
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import rows_per_tile, spans

_BYTES_PER_PIXEL = 300  # about what a small backbone's states take
_MOVES_ONLY = (None, "flip", "flips", "c4", "d4")  # groups that act alike on standardised and on plain pixels


def open_backbone(name: str, revision: str | None = None) -> Any:
    try:
        from hkm.torch.pretrained import open_pretrained
    except ModuleNotFoundError as error:
        raise InputError(
            f"A backbone needs the package {error.name}, which is missing. Install hkm with its extra 'backbones'."
        ) from None
    return open_pretrained(name, revision)


@stored
@dataclass(frozen=True)
class Backbone:
    """It sees `items @ mixing + offset`, resized to `side` pixels square, under each element of `group`."""

    name: str
    fingerprint: str
    side: int
    mixing: np.ndarray
    offset: np.ndarray
    group: str | Group | None
    revision: str | None = None
    precision: str = "float32"
    finds_channels: bool = False
    identity: str | None = None

    @classmethod
    def fit(cls, name: str, intake: ImageIntake, side: int, group: str | Group | None) -> "Backbone":
        found = open_backbone(name)
        colours = _colours(found, intake)
        return cls(
            found.name,
            found.fingerprint,
            side,
            *colours,
            group,
            found.revision,
            finds_channels=True,
            identity=found.identity,
        )

    @cached_property
    def pretrained(self) -> Any:
        name, path = self.name, _as_path(self.name)
        if path.anchor and not Path(name).exists() and not Path(name := f"./{path.name}").exists():
            raise InputError(
                f"This model's backbone was the folder {path}, which is gone. Put it back, or put it in a folder "
                f"named {path.name!r} in the working directory."
            )
        pretrained = open_backbone(name, self.revision)
        if pretrained.fingerprint != self.fingerprint:
            wanted = "Restore those" if self.revision is None else f"Connect once to get its revision {self.revision}"
            raise InputError(
                f"The backbone {name} has other weights (fingerprint {pretrained.fingerprint[:12]}) than this "
                f"model was fitted with ({self.fingerprint[:12]}). {wanted}, or fit again."
            )
        if self.identity not in (None, pretrained.identity):
            warnings.warn(
                f"Predictions may be wrong: the config.json of the backbone {name} has changed since the fit.",
                stacklevel=2,
            )
        return pretrained

    def is_called(self, name: str) -> bool:
        """Whether `name` could be this one's, on any system. timm's short names leave out the tag after the dot."""
        own = _as_path(self.name).name
        return (_as_path(name).name or Path(name).absolute().name) in (own, own.partition(".")[0])

    def __call__(self, items: np.ndarray, *, remember: bool = False) -> list[np.ndarray]:
        """Each stage's features (n, columns), averaged over the group."""
        return [stage.mean(axis=1) for stage in self.orbits(items, remember=remember)]

    def orbits(self, items: np.ndarray, *, remember: bool = False) -> list[np.ndarray]:
        """Each stage's features (n, order, columns). To `remember` is to take them from the cache, and fill it."""
        group = None if self.group is None else as_group(self.group)
        order, passes = group.order(items.shape[1:]) if group else 1, []
        for span in spans(len(items) * order, rows_per_tile(_BYTES_PER_PIXEL * self.side**2, ideal_bytes=64e6)):
            pairs = (divmod(number, order) for number in range(span.start, span.stop))
            copies = np.stack([group.act(items[[row]], element)[0] if group else items[row] for row, element in pairs])
            passes.append(self._remembered(copies) if remember else self._passed(copies))
        return [np.concatenate(stage).reshape(len(items), order, -1) for stage in zip(*passes)]

    def training_stages(self, intake: ImageIntake, images: Images) -> tuple[Source, list[int]]:
        """The remembered stages of `images` side by side, made as they are indexed; and where the stages meet.

        Each fit standardises images in its own way, so they are read without that. Another fit then knows them again.
        """
        backbone, bands = self, len(intake.offset)
        unchanged = all(map(np.allclose, _colours(self.pretrained, intake), (self.mixing, self.offset)))
        if unchanged and self.group in _MOVES_ONLY:
            intake = replace(intake, offset=np.zeros(bands), mixing=np.eye(bands, dtype=np.float32))
            mixing, offset = _colours(self.pretrained, intake)
            backbone = replace(self, mixing=mixing, offset=offset)
        inputs = intake(images, training=True)
        *cuts, width = np.cumsum([each.shape[1] for each in backbone(inputs[:1], remember=True)]).tolist()
        return Mapped(lambda items: np.hstack(backbone(items, remember=True)), inputs, (width,)), cuts

    def _passed(self, copies: np.ndarray) -> list[np.ndarray]:
        pixels = resize(copies @ self.mixing + self.offset, (self.side, self.side))
        return self.pretrained.stages(pixels, precision=self.precision, find_channels=self.finds_channels)

    def _remembered(self, copies: np.ndarray) -> list[np.ndarray]:
        feeding = (self.pretrained.identity, self.side, self.precision, self.finds_channels, copies.shape[1:])
        prefix = repr(feeding).encode() + self.mixing.tobytes() + self.offset.tobytes()
        keys = [hashlib.sha256(prefix + copy.tobytes()).digest() for copy in copies]
        known = backbone_cache.recall(keys)
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            passes = dict(zip(new, map(list, zip(*self._passed(copies[list(new.values())])))))
            backbone_cache.keep(passes)
            known |= passes
        return [np.stack(stage) for stage in zip(*(known[key] for key in keys))]


def _as_path(name: str) -> PurePath:
    """A folder's name as the system that wrote it reads it. A Hugging Face name has no anchor."""
    return PurePosixPath(name) if name.startswith("/") else PureWindowsPath(name)


def _colours(pretrained: Any, intake: ImageIntake) -> tuple[np.ndarray, np.ndarray]:
    """The mixing and the offset that undo the intake's standardising, and do the backbone's own."""
    black, white = _black_and_white(intake.range)
    per_band = pretrained.mixing if len(intake.offset) == 3 else pretrained.mixing.sum(axis=0, keepdims=True)
    per_band = per_band.astype(np.float64) / (white - black)
    mixing, offset = np.linalg.solve(intake.mixing, per_band), (intake.offset - black) @ per_band + pretrained.offset
    return mixing.astype(np.float32), offset.astype(np.float32)


def _black_and_white(seen: Range) -> tuple[float, float]:
    """Bytes, and other numbers that plainly run to 1 or to 255, keep that scale. Any others span the whole range."""
    white = next((full for full in (1.0, 255.0) if full / 4 < seen.peak <= full), seen.peak or 1.0)
    return (0.0, 255.0) if seen.dtypes == ("uint8",) else (min(seen.lowest, 0.0), white)
