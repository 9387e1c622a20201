"""Small pictures of inputs and of templates."""

import io

import numpy as np
from matplotlib import colormaps
from PIL import Image

from hkm.auto.previews import Picture, Preview, Spectrogram, Trace
from hkm.layers import Conv, Dense, FilterBank, Network, PatchNorm
from hkm.layers.structure import walk
from hkm.report.charts import BLUE, data_address

_SIDE = 128
_TEMPLATE_SETS, _TEMPLATES = 4, 24
_TRACE_POINTS = 240


def thumbnail(preview: Preview | None, side: int) -> str | None:
    """The data address of a picture of at most `side` pixels, for a preview that has one."""
    match preview:
        case Picture(pixels):
            return _png(pixels, side)
        case Spectrogram(levels=levels):
            shades = colormaps["magma"]((levels - levels.min()) / (np.ptp(levels) or 1), bytes=True)[..., :3]
            return _png(np.asarray(Image.fromarray(shades).resize((_SIDE, _SIDE), Image.Resampling.BOX)), side)
        case Trace(samples):
            return _trace(samples)
    return None


def templates(network: Network | None) -> list[tuple[str, list[str]]]:
    """A caption and some pictures for each size of template that looks at the input itself."""
    found: dict[tuple[int, ...], np.ndarray] = {}
    before, channels, unit = None, None, "pixels"
    for layer in walk(() if network is None else network.layers):
        if isinstance(layer, Conv | Dense) and isinstance(bank := layer.templates, np.ndarray):
            if isinstance(layer, Dense) and isinstance(before, PatchNorm):
                size = before.size if isinstance(before.size, tuple) else (before.size,) * 2
                bank = bank.reshape(len(bank), *size, -1) if bank[0].size % np.prod(size) == 0 else bank
            if unit != "pixels" and bank.ndim == 4:  # as a spectrogram is drawn: time across, and frequency upwards
                bank = np.rot90(bank, axes=(1, 2))
            channels = channels or bank.shape[-1]
            if bank.ndim > 2 and bank.shape[-1] == channels and np.prod(bank.shape[1:-1]) > 1:
                found.setdefault(bank.shape[1:-1], bank)
        before, unit = layer, "(bands x frames)" if isinstance(layer, FilterBank) else unit
    return [
        (
            " x ".join(map(str, size)) + (" samples" if len(size) == 1 else f" {unit}"),
            list(map(_template, bank[:_TEMPLATES])),
        )
        for size, bank in list(found.items())[:_TEMPLATE_SETS]
    ]


def _template(weights: np.ndarray) -> str:
    if weights.ndim == 2:
        return _trace(weights[:, np.argsort(-np.abs(weights).sum(axis=0))[:1]], 6)
    shown = weights[..., :3] if weights.shape[2] >= 3 else weights[..., :1].repeat(3, axis=2)
    return _png((127.5 + 127 * shown / (np.abs(shown).max() or 1)).astype(np.uint8))


def _png(pixels: np.ndarray, side: int = _SIDE) -> str:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "png")
    return data_address("image/png", file.getvalue())


def _trace(series: np.ndarray, width: float = 1.5) -> str:
    """The first channels as lines. A long series shows the least and the greatest sample of each stretch."""
    series = series[:, :3]
    if len(series) > _TRACE_POINTS:
        starts = np.linspace(0, len(series), _TRACE_POINTS // 2, endpoint=False).astype(np.intp)
        ends = [reduce.reduceat(series, starts) for reduce in (np.minimum, np.maximum)]
        series = np.stack(ends, axis=1).reshape(-1, series.shape[1])
    heights = 88 - 76 * (series - series.min()) / (np.ptp(series) or 1)
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100" fill="none" stroke-width="{width}">'
    for line, colour in zip(heights.T, (BLUE, "#f59e0b", "#10b981")):
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(6, 94, len(line)), line))
        svg += f'<polyline stroke="{colour}" stroke-linejoin="round" points="{points}"/>'
    return data_address("image/svg+xml", f"{svg}</svg>".encode())
