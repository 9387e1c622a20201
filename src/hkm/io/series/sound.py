"""Sound files, brought to one scale, one rate and one number of channels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hkm.data.names import listed
from hkm.io.data import Request
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import map_tiles

SOUND_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".aif", ".aiff", ".mp3")
MAX_SAMPLES = 1_000_000_000
MAX_RATE = 10_000_000

_LOUDEST = 16  # whole numbers that were written as floats go past it


@dataclass(frozen=True)
class _Sound:
    path: str
    rate: int
    channels: int
    frames: int
    cut_short: bool


def read_sounds(paths: Sequence[str], request: Request) -> list[np.ndarray]:
    """Float32 (length, channels) arrays on which full scale is 1, at the model's rate or else the commonest."""
    sounds = list(map(_described, paths))
    rates = Counter(sound.rate for sound in sounds)
    if request.fitted and request.reading.rate is None:
        request.notes.append("The model does not record its sample rate. If these files have another, give --rate.")
    request.settle(rate=max(sorted(rates), key=rates.__getitem__), channels=min(sound.channels for sound in sounds))
    rate, channels = int(request.reading.rate or 0), int(request.reading.channels or 0)
    for sound in sounds:
        if 1 not in (sound.channels, channels) and sound.channels != channels:
            raise InputError(f"{sound.path} has {sound.channels} channels, where {channels} are expected.")
        if sound.frames * max(1, rate / sound.rate) * sound.channels > MAX_SAMPLES or sound.rate > MAX_RATE:
            raise InputError(f"{sound.path} is past the limit of {MAX_SAMPLES:,} samples or {MAX_RATE:,} Hz.")
    for note, names in (
        (f"Resampled to {rate:,} Hz", [sound.path for sound in sounds if sound.rate != rate]),
        ("Averaged to mono", [sound.path for sound in sounds if sound.channels > channels]),
        ("Shorter than its header says, and read as far as it goes", [s.path for s in sounds if s.cut_short]),
    ):
        if names:
            request.notes.append(f"{note}: {listed(names, most=2)}.")
    recordings = list(map_tiles(lambda sound: _samples(sound, rate, channels), sounds, label="Reading sound"))
    if loud := [path for path, samples in zip(paths, recordings) if max(samples.max(), -samples.min()) > _LOUDEST]:
        request.notes.append(f"Far beyond the full scale of 1, and read as it stands: {listed(loud, most=2)}.")
    return recordings


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import soundfile

    try:
        with open(path, "rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            yield sound
    except soundfile.SoundFileError:
        raise InputError(f"{path} is damaged, or not sound that hkm reads. Replace or remove it.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _described(path: str) -> _Sound:
    with _opened(path) as sound:
        if not sound.frames:
            raise InputError(f"{path} holds no samples. Replace or remove it.")
        cut_short = bool(re.search(r"(data|SSND) : \d+ \(should be", sound.extra_info))
        return _Sound(path, sound.samplerate, sound.channels, sound.frames, cut_short)


def _samples(sound: _Sound, rate: int, channels: int) -> np.ndarray:
    with _opened(sound.path) as file:
        samples = file.read(dtype="float32", always_2d=True)
    if sound.channels > channels:
        samples = samples.mean(axis=1, keepdims=True)
    if sound.rate != rate:
        from scipy.signal import resample_poly

        ratio = Fraction(rate, sound.rate).limit_denominator(100_000) or Fraction(rate, sound.rate)
        samples = resample_poly(samples, ratio.numerator, ratio.denominator, padtype="edge").astype(np.float32)
    return samples.repeat(channels, axis=1) if sound.channels < channels else samples
