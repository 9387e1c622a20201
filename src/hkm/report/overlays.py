"""A map of evidence, drawn over the input that it was found in."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from hkm.auto.maps import EvidenceMap
from hkm.auto.previews import Picture, Preview, Trace

_OPACITY = 0.7  # of the strongest evidence, through which the input still shows
_LEAST_SIDE = 192  # pixels; a smaller image is enlarged, so that it can be looked at
_TRACE_POINTS = 2000  # more than the picture has pixels across
_TRACE_CHANNELS = 6


def overlay(preview: Preview, found: EvidenceMap, output: int, full: float) -> np.ndarray:
    """RGB bytes. Evidence for `output` runs from clear at 0 to red at its peak, or at `full` if that is higher."""
    reach = max(float(found.values[..., output].max()), full) or 1.0
    match preview:
        case Picture(pixels):
            growth = -(-_LEAST_SIDE // max(pixels.shape[:2]))
            pixels = pixels.repeat(growth, axis=0).repeat(growth, axis=1)
            colours = _colours(found.resampled(output, pixels.shape[:2]) / reach)
            return np.rint(pixels + colours[..., 3:] * (255 * colours[..., :3] - pixels)).astype(np.uint8)
        case Trace(samples):
            return _behind_trace(samples, found.edges[0], found.values[:, output] / reach)
    raise TypeError(f"A map cannot be drawn over {type(preview).__name__}.")


def png_bytes(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


def _colours(strengths: np.ndarray) -> np.ndarray:
    """RGBA from 0 to 1."""
    strengths = np.clip(strengths, 0, 1)
    colours = colormaps["autumn_r"](strengths).astype(np.float32)
    colours[..., 3] = _OPACITY * np.sqrt(strengths)
    return colours


def _behind_trace(samples: np.ndarray, edges: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """A long series shows the extremes of each stretch, and its strongest evidence, so that a click is not lost."""
    figure = Figure(figsize=(8, 2), dpi=110, layout="constrained")
    axes = figure.add_subplot(xlabel="sample", yticks=[], xlim=(edges[0], edges[-1]))
    starts = _stretches(len(samples))
    extremes = [reduce.reduceat(samples[:, :_TRACE_CHANNELS], starts) for reduce in (np.minimum, np.maximum)]
    times = edges[0] + (starts + 0.5) * (edges[-1] - edges[0]) / len(samples)
    axes.plot(times.repeat(2), np.stack(extremes, axis=1).reshape(2 * len(starts), -1), color="black", linewidth=0.6)
    starts = _stretches(len(strengths), _TRACE_POINTS // 8)
    colours = _colours(np.maximum.reduceat(strengths, starts))
    axes.pcolormesh([*edges[starts], edges[-1]], axes.get_ylim(), colours[None], zorder=0)
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return np.asarray(Image.open(file).convert("RGB"))


def _stretches(length: int, most: int = _TRACE_POINTS) -> np.ndarray:
    return np.linspace(0, length, min(length, most), endpoint=False).astype(np.intp)
