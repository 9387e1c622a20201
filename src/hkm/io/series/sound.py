"""Sound files, brought to one scale, one rate and one number of channels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from hkm.io.data import Request, listed_paths
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import map_tiles

SOUND_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".aif", ".aiff", ".mp3")
MAX_SAMPLES = 1_000_000_000
MAX_RATE = 10_000_000

_LOUDEST = 16  # whole numbers that were written as floats go past it
_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile gives for a stream that was written without its length
_BLOCK_FRAMES = 1 << 20  # read at a time from such a stream
_LENGTH_TOLERANCE = 0.01  # an MP3's length may be an estimate

# libsndfile's log is the only place where it tells that a file ends early.
_STATED_AND_FOUND_SIZE = re.compile(r"(?:data|SSND|riff|Riff size|Data Size) +: (\d+) \(should be (\d+)")
_UNFINISHED_OGG = re.compile(r"lacks an end-of-stream|without an End-Of-Stream", re.IGNORECASE)


@dataclass(frozen=True)
class _Sound:
    path: str
    rate: int
    channels: int
    frames: int | None  # as the header says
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
        if (sound.frames or 0) * max(1, rate / sound.rate) * sound.channels > MAX_SAMPLES or sound.rate > MAX_RATE:
            raise InputError(f"{sound.path} is past the limit of {MAX_SAMPLES:,} samples or {MAX_RATE:,} Hz.")
    decoded = list(map_tiles(lambda sound: _recording(sound, rate, channels), sounds, label="Reading sound"))
    recordings = [samples for samples, _ in decoded]
    for note, names in (
        (f"Resampled to {rate:,} Hz", [sound.path for sound in sounds if sound.rate != rate]),
        ("Averaged to mono", [sound.path for sound in sounds if sound.channels > channels]),
        (
            "Shorter than its header says, and read as far as it goes",
            [path for path, (_, cut_short) in zip(paths, decoded) if cut_short],
        ),
        (
            "Far beyond the full scale of 1, and read as it stands",
            [path for path, samples in zip(paths, recordings) if max(samples.max(), -samples.min()) > _LOUDEST],
        ),
    ):
        if names:
            request.notes.append(f"{note}: {listed_paths(names)}.")
    return recordings


@cache
def _stream_type() -> type:
    import soundfile

    class Stream(soundfile.SoundFile):
        def seekable(self) -> bool:
            """soundfile would seek after each read, which fails in some codecs that claim to allow it."""
            return False

    return Stream


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import soundfile

    try:
        with open(path, "rb") as file, _stream_type()(file.fileno(), closefd=False) as sound:
            yield sound
    except soundfile.SoundFileError:
        raise InputError(
            f"{path} is damaged or cut short, or not sound that hkm reads. Replace or remove it."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _described(path: str) -> _Sound:
    with _opened(path) as sound:
        if not sound.frames:
            raise _no_samples(path)
        sizes = _STATED_AND_FOUND_SIZE.findall(sound.extra_info)
        cut_short = any(int(stated) > int(found) for stated, found in sizes)
        cut_short |= bool(_UNFINISHED_OGG.search(sound.extra_info))
        frames = None if sound.frames == _UNKNOWN_LENGTH else sound.frames
        return _Sound(path, sound.samplerate, sound.channels, frames, cut_short)


def _no_samples(path: str) -> InputError:
    return InputError(f"{path} holds no samples. Replace or remove it.")


def _decoded(sound: _Sound) -> np.ndarray:
    """All the samples that the file has, from start to end."""
    with _opened(sound.path) as file:
        if sound.frames is not None:
            return file.read(sound.frames, dtype="float32", always_2d=True)
        blocks = [file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)]
        while len(blocks[-1]) == _BLOCK_FRAMES:
            if len(blocks) * blocks[0].size > MAX_SAMPLES:
                raise InputError(f"{sound.path} is past the limit of {MAX_SAMPLES:,} samples.")
            blocks.append(file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True))
        return np.concatenate(blocks)


def _recording(sound: _Sound, rate: int, channels: int) -> tuple[np.ndarray, bool]:
    """The samples at this rate and with these channels, and whether the file is cut short."""
    samples = _decoded(sound)
    if not len(samples):
        raise _no_samples(sound.path)
    if np.isinf(samples).any():
        raise InputError(f"{sound.path} holds samples that are infinite, or too large for sound. Replace or remove it.")
    cut_short = sound.cut_short or len(samples) < (1 - _LENGTH_TOLERANCE) * (sound.frames or 0)
    if sound.channels > channels:
        samples = samples.mean(axis=1, keepdims=True)
    if sound.rate != rate:
        from scipy.signal import resample_poly

        ratio = Fraction(rate, sound.rate).limit_denominator(100_000) or Fraction(rate, sound.rate)
        samples = resample_poly(samples, ratio.numerator, ratio.denominator, padtype="edge").astype(np.float32)
    if sound.channels < channels:
        samples = samples.repeat(channels, axis=1)
    return samples, cut_short
