"""Fixed templates for edges, bars and spots, like the simple cells of Hubel and Wiesel.

Templates drawn from good examples would hold none of the shapes that only defects have, such as a thin line.
"""

from typing import NamedTuple

import numpy as np


class _Family(NamedTuple):
    """A Gaussian with these deviations in pixels, differentiated `order` times across, at so many `orientations`.
    With one orientation it is a round spot."""

    order: int
    across: float
    along: float
    orientations: int


# Bars are the longest that fit, and have the most orientations: a crack or a hair shows by its length alone.
_BRIGHTNESS_SIDE = 11
_BRIGHTNESS = (_Family(1, 1.0, 2.0, 6), _Family(2, 1.0, 2.7, 8), _Family(2, 0.8, 0.8, 1), _Family(2, 1.5, 1.5, 1))
# Colour has little fine detail, so its templates are few.
_COLOUR_SIDE = 7
_COLOUR = (_Family(1, 1.0, 1.0, 2), _Family(2, 1.0, 1.0, 1))

TAPS = 9  # in a template for series
_TAPER = 1.8  # the deviation of its Gaussian window, in taps
_OCTAVE = (0.8, 1.5)  # radians a tap: two frequencies in each octave
_HIGHEST = (2.3, 3.1)  # and those above them, which only the finest scale has


def brightness_templates() -> np.ndarray:
    """(16, 11, 11)."""
    return _pictures(_BRIGHTNESS_SIDE, _BRIGHTNESS)


def colour_templates() -> np.ndarray:
    """(3, 7, 7)."""
    return _pictures(_COLOUR_SIDE, _COLOUR)


def wave_templates(*, finest: bool) -> np.ndarray:
    """Short waves (count, taps) of unit length."""
    taps = np.arange(TAPS) - TAPS // 2
    window = np.exp(-0.5 * (taps / _TAPER) ** 2)
    waves = [phase(frequency * taps) for frequency in _OCTAVE for phase in (np.sin, np.cos)]
    waves += [np.cos(frequency * taps) for frequency in _HIGHEST if finest]
    templates = np.array([_without_level(wave, window) for wave in waves])
    return templates / np.linalg.norm(templates, axis=1, keepdims=True)


def on_each_channel(templates: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Every template on each column of `mixing` (channels, mixes), as a `Conv` takes them."""
    return np.einsum("t...,cm->mt...c", templates, mixing).reshape(-1, *templates.shape[1:], len(mixing)).astype("f")


def _pictures(side: int, families: tuple[_Family, ...]) -> np.ndarray:
    """Each answers with 1 to the pattern of zeros and ones that suits it best."""
    y, x = np.indices((side, side)) - side // 2
    templates = []
    for family in families:
        for angle in np.pi * np.arange(family.orientations) / family.orientations:
            across = (x * np.cos(angle) + y * np.sin(angle)) / family.across
            along = (y * np.cos(angle) - x * np.sin(angle)) / family.along
            profile = across**family.order + (along**2 if family.orientations == 1 else 0)
            template = _without_level(profile, np.exp(-0.5 * (across**2 + along**2)))
            templates.append(2 * template / np.abs(template).sum())
    return np.array(templates)


def _without_level(profile: np.ndarray, window: np.ndarray) -> np.ndarray:
    return window * (profile - np.average(profile, weights=window))
