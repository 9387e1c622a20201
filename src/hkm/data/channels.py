"""Where the channels are. Inside hkm they come last: (height, width, bands) and (length, channels).

An array in memory is taken at its word: channels last, unless the estimator says `channels_first`. A file may have
come from anywhere, so `ChannelAxis` works out its order.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from hkm.data.batches import is_listed
from hkm.runtime.on_disk import OnDisk, on_disk

IMAGE_AXES, SERIES_AXES = 3, 2  # of one item, with its channels

_COLOUR_BANDS = 4  # an axis no longer than this, as of RGBA, is hardly the side of an image
_SUSPECT_RATIO = 4  # a series with this many times more channels than samples is probably transposed
_PLAIN_RATIO = 8  # and with this many, plainly so


@dataclass(frozen=True)
class ChannelAxis:
    """What is known of a file's channels: whether the user says that they come `first`, and the `count` expected."""

    first: bool | None = None
    count: int | None = None

    def comes_first(self, shape: tuple[int, ...]) -> bool:
        """For one stored item. If nothing tells, they are the odd side out of a square, or else the shorter end."""
        if (known := self._known(shape)) is not None:
            return known
        if len(shape) == IMAGE_AXES:
            first, middle, last = shape
            if min(first, last) > _COLOUR_BANDS and (first == middle) != (middle == last):
                return middle == last
        return shape[0] < shape[-1]

    def guessed_first(self, shape: tuple[int, ...]) -> bool:
        """Whether the channels are taken to come first by the shape alone, which the user should be told."""
        return self._known(shape) is None and self.comes_first(shape)

    def is_in_doubt(self, shape: tuple[int, ...]) -> bool:
        """Whether a series of this shape could as well be short with many channels as long with few."""
        return self.guessed_first(shape) and shape[1] < _PLAIN_RATIO * shape[0]

    def is_along_lines(self, lines: int, columns: int) -> bool:
        """Whether a recording in a table with no header has a line for each channel, and not a column."""
        if lines == 1:
            return columns not in (1, self.count)
        return seems_transposed(lines, columns) and self.count in (None, lines) and self.first is not False

    def is_along_pages(self, pages: int, height: int, width: int) -> bool:
        """Whether a file's plain pages are bands. A square image that was saved as an array has a page per row."""
        return not pages == height > width if self.first is None else self.first

    def _known(self, shape: tuple[int, ...]) -> bool | None:
        if self.first is not None:
            return self.first
        at_start, at_end = shape[0] == self.count, shape[-1] == self.count
        return at_start if at_start != at_end else None


def seems_transposed(length: int, channels: int) -> bool:
    """Whether a series has so many more channels than samples that its axes are probably swapped."""
    return channels > _SUSPECT_RATIO * length


def is_torch_image(shape: tuple[int, ...]) -> bool:
    """Whether an item is plainly a square grey or colour image with its channels first."""
    return len(shape) == IMAGE_AXES and shape[0] in (1, 3) and _COLOUR_BANDS < shape[1] == shape[2]


def misplaced_bands(sizes: np.ndarray) -> str | None:
    """Where images of these sizes (n, 3) all seem to have their bands, with a way forward; None if they come last."""
    height, width, bands = sizes.T
    if (bands <= _COLOUR_BANDS).any():
        return None
    if ((height <= _COLOUR_BANDS) & (width > _COLOUR_BANDS)).all():
        return "first. Pass channels_first=True"
    if ((width <= _COLOUR_BANDS) & (height > _COLOUR_BANDS)).all():
        return "in the middle. If X has them last, pass channels_first=False"
    if ((width == bands) & (height != width)).all():
        return "first. Pass channels_first=True, or else swap height and width"
    return None


def channels_last(X: Any, axes: int) -> Any:
    """A batch that was given channels first, with them moved to the end of each item of `axes` axes.

    Items with no channel axis stay as they are, and so do frames, Pillow's images and whatever `hkm.read` has put in
    order already.
    """
    if isinstance(X, _OrderedOnDisk):
        return X
    if is_listed(X) or (isinstance(X, np.ndarray) and X.dtype == object):
        return [_item_channels_last(item, axes) for item in X]
    if isinstance(X, _Ordered) or not isinstance(X, np.ndarray | OnDisk) or X.ndim != axes + 1:
        return X
    return X.channels_last() if isinstance(X, OnDisk) else np.moveaxis(X, 1, -1)


def _item_channels_last(item: Any, axes: int) -> Any:
    if isinstance(item, _Ordered | Image.Image) or np.ndim(item) != axes:
        return item
    return np.moveaxis(np.asanyarray(item), 0, -1)


def marked_as_ordered(X: Any) -> Any:
    """The same batch, whose channels are last, in a form that `channels_last` leaves alone. Nothing is copied."""
    X = on_disk(X)
    if isinstance(X, OnDisk):
        return _OrderedOnDisk(X.array, X.axes)
    if isinstance(X, list):
        return [item.view(_Ordered) for item in X]
    return X.view(_Ordered) if isinstance(X, np.ndarray) else X


def is_marked_as_ordered(X: Any) -> bool:
    return isinstance(X[0] if isinstance(X, list) and X else X, _Ordered | _OrderedOnDisk)


class _Ordered(np.ndarray):
    """An array with its channels last. Slices, joins and arithmetic keep the mark; moving an axis drops it."""

    def transpose(self, *axes: Any) -> Any:
        return np.asarray(self).transpose(*axes)

    def swapaxes(self, first: Any, second: Any, /) -> Any:
        return np.asarray(self).swapaxes(first, second)

    @property
    def T(self) -> Any:
        return self.transpose()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        """A sum is a plain number, as of any array."""
        return array[()] if not array.ndim else array.view(_Ordered)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        joins = function in (np.concatenate, np.stack, np.vstack, np.where) and isinstance(result, np.ndarray)
        return result.view(_Ordered) if joins else result


class _OrderedOnDisk(OnDisk):
    def __getitem__(self, rows: Any) -> np.ndarray:
        return super().__getitem__(rows).view(_Ordered)

    def __reduce__(self) -> tuple[Any, ...]:
        return marked_as_ordered, (OnDisk(self.array, self.axes),)
