"""Codecs that cannot seek, and files that end early."""

import numpy as np
import pytest
import soundfile

import hkm

TONE = 0.5 * np.sin(np.arange(40_000) * 0.2) + np.random.default_rng(0).normal(0, 0.02, 40_000)


def agreement(samples):
    """The correlation with the tone, over what both have."""
    length = min(len(samples), len(TONE))
    return np.corrcoef(samples[:length, 0], TONE[:length])[0, 1]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "GSM610"), ("a.wav", "G721_32"), ("a.wav", "NMS_ADPCM_32"), ("a.aiff", "GSM610"), ("a.aiff", "DWVW_16")],
)
def test_codecs_that_cannot_seek(tmp_path, name, codec):
    soundfile.write(tmp_path / name, TONE, 8000, codec)
    data = hkm.read(tmp_path / name)
    assert 40_000 <= len(data.X[0]) < 40_400 and agreement(data.X[0]) > 0.98 and not data.notes


def test_a_flac_stream_that_does_not_know_its_length(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", TONE, 8000)
    content = bytearray(path.read_bytes())
    content[22:26] = bytes(4)  # the count of samples in STREAMINFO
    path.write_bytes(content)
    np.testing.assert_allclose(hkm.read(path).X.ravel(), TONE, atol=1e-4)


@pytest.mark.parametrize(
    ("suffix", "container", "codec"),
    [
        ("ogg", "OGG", "VORBIS"),
        ("ogg", "OGG", "OPUS"),
        ("mp3", "MP3", None),
        ("aiff", "AIFF", None),
        ("wav", "WAV", "GSM610"),
        ("wav", "RF64", None),
        ("wav", "W64", None),
        ("wav", "AU", None),
    ],
)
def test_a_file_that_ends_early_is_named_and_read_as_far_as_it_goes(tmp_path, suffix, container, codec):
    soundfile.write(path := tmp_path / f"night.{suffix}", TONE, 8000, codec, format=container)
    assert not hkm.read(path).notes
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    data = hkm.read(path)
    assert 15_000 < len(data.X[0]) < 28_000 and agreement(data.X[0]) > 0.95
    assert data.notes == (f"Shorter than its header says, and read as far as it goes: {str(path)!r}.",)


def test_an_ogg_that_ends_between_pages(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", TONE, 8000)
    path.write_bytes(path.read_bytes().rpartition(b"OggS")[0])
    assert "Shorter" in hkm.read(path).notes[0]


def test_a_cut_flac_and_infinite_samples_are_refused(tmp_path):
    soundfile.write(flac := tmp_path / "a.flac", TONE, 8000)
    flac.write_bytes(flac.read_bytes()[:20_000])
    soundfile.write(wav := tmp_path / "b.wav", TONE * 1e200, 8000, "DOUBLE")
    for path, fault in ((flac, "cut short"), (wav, "infinite")):
        with pytest.raises(hkm.InputError, match=f"{path.name} .*{fault}"):
            hkm.read(path)
