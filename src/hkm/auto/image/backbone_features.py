"""A pretrained backbone as a model file holds it: a name, a fingerprint and how images are fed to it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hkm.auto.image.intake import ImageIntake, Range, resize
from hkm.layers import Group
from hkm.layers.groups import as_group
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import rows_per_tile, spans

_BYTES_PER_PIXEL = 300  # about what a small backbone's states take


def open_backbone(name: str) -> Any:
    try:
        from hkm.torch.pretrained import open_pretrained
    except ModuleNotFoundError as error:
        raise InputError(
            f"A backbone needs the package {error.name}, which is missing. Install hkm with its extra 'backbones'."
        ) from None
    return open_pretrained(name)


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

    @classmethod
    def fit(cls, name: str, intake: ImageIntake, side: int, group: str | Group | None) -> "Backbone":
        """Undo the intake's standardising, and do the backbone's own."""
        pretrained, (black, white) = open_backbone(name), _black_and_white(intake.range)
        per_band = pretrained.mixing if len(intake.offset) == 3 else pretrained.mixing.sum(axis=0, keepdims=True)
        per_band = per_band.astype(np.float64) / (white - black)
        mixing, offset = (
            np.linalg.solve(intake.mixing, per_band),
            (intake.offset - black) @ per_band + pretrained.offset,
        )
        name = str(folder.absolute()) if (folder := Path(name).expanduser()).exists() else name
        return cls(name, pretrained.fingerprint, side, mixing.astype(np.float32), offset.astype(np.float32), group)

    @cached_property
    def pretrained(self) -> Any:
        name, path = self.name, Path(self.name)
        if path.is_absolute() and not path.exists() and not Path(name := f"./{path.name}").exists():
            raise InputError(
                f"This model's backbone was the folder {path}, which is gone. Put it back, or put it in a folder "
                f"named {path.name!r} in the working directory."
            )
        pretrained = open_backbone(name)
        if pretrained.fingerprint != self.fingerprint:
            raise InputError(
                f"The backbone {name} has other weights (fingerprint {pretrained.fingerprint[:12]}) than this "
                f"model was fitted with ({self.fingerprint[:12]}). Restore those, or fit again."
            )
        return pretrained

    def __call__(self, items: np.ndarray) -> list[np.ndarray]:
        """Each stage's features (n, columns), averaged over the group."""
        return [stage.mean(axis=1) for stage in self.orbits(items)]

    def orbits(self, items: np.ndarray) -> list[np.ndarray]:
        """Each stage's features (n, order, columns)."""
        group = None if self.group is None else as_group(self.group)
        order, passes = group.order(items.shape[1:]) if group else 1, []
        for span in spans(len(items) * order, rows_per_tile(_BYTES_PER_PIXEL * self.side**2, ideal_bytes=64e6)):
            pairs = (divmod(number, order) for number in range(span.start, span.stop))
            copies = np.stack([group.act(items[[row]], element)[0] if group else items[row] for row, element in pairs])
            passes.append(self.pretrained.stages(resize(copies @ self.mixing + self.offset, (self.side, self.side))))
        return [np.concatenate(stage).reshape(len(items), order, -1) for stage in zip(*passes)]


def _black_and_white(seen: Range) -> tuple[float, float]:
    """Bytes, and other numbers that plainly run to 1 or to 255, keep that scale. Any others span the whole range."""
    white = next((full for full in (1.0, 255.0) if full / 4 < seen.peak <= full), seen.peak or 1.0)
    return (0.0, 255.0) if seen.dtypes == ("uint8",) else (min(seen.lowest, 0.0), white)
