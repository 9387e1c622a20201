"""The filter bank, against its definition, SciPy and closed forms."""

import numpy as np
import pytest
from oracles import finite
from scipy import signal

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import Conv, Dense, FilterBank, GlobalPool, Network, PatchNorm, Relu

NOISE = np.random.default_rng(0).normal(size=(3, 203, 2))


@pytest.mark.parametrize("padding", ["same", "valid", "circular", "reflect"])
@pytest.mark.parametrize(("size", "bands", "stride"), [(64, 12, None), (33, 16, 7), (8, 20, 11), (16, 1, 1)])
def test_it_is_its_definition(size, bands, stride, padding):
    bank = FilterBank(size, bands, stride, padding=padding)
    expected = [finite.spectrogram(bank, item) for item in NOISE]
    np.testing.assert_allclose(bank(NOISE), expected, atol=1e-9)
    np.testing.assert_allclose(bank(NOISE.astype(np.float32)), expected, atol=1e-3)
    assert Network([bank]).output_shape(NOISE.shape[1:]) == expected[0].shape


@pytest.mark.parametrize("length", [1, 2, 9])
def test_a_signal_may_be_shorter_than_the_window(length):
    bank, short = FilterBank(32, 6), NOISE[:, :length]
    np.testing.assert_allclose(bank(short), [finite.spectrogram(bank, item) for item in short], atol=1e-6)


def test_with_a_band_for_each_frequency_it_is_scipys_spectrogram_however_long_the_signal():
    bank, x = FilterBank(64, 31, padding="valid", floor=1e-12), np.random.default_rng(0).normal(size=200_000)
    density = signal.spectrogram(x, window=bank.taper, noverlap=32, detrend=False)[2]
    np.testing.assert_allclose(bank(x[None, :, None])[0, :, :, 0], np.log(1e-12 + density[1:-1].T / 2), atol=1e-6)


def test_white_noise_has_its_variance_in_every_band_and_silence_the_floor():
    bank, noise = FilterBank(128, 20), 3 * np.random.default_rng(0).normal(size=(1, 200_000, 1))
    np.testing.assert_allclose(np.exp(bank(noise)).mean(axis=1), 9, rtol=0.06)
    np.testing.assert_allclose(bank(np.zeros((1, 500, 1))), np.log(1e-6))


def test_an_octave_is_the_same_shift_along_the_upper_bands():
    bank = FilterBank(2048)
    tones = np.sin(2 * np.pi * np.outer([0.05, 0.1, 0.2, 0.4], np.arange(4096)))
    power = np.exp(bank(tones[..., None]))[:, 2, :, 0]
    shifts = np.diff(power @ np.arange(64) / power.sum(axis=1))
    assert shifts.min() > 8 and np.ptp(shifts) < 0.1 * shifts.mean()


@pytest.mark.parametrize("group", ["reverse", "negate", "reverse+negate", "shifts"])
@pytest.mark.parametrize("bank", [FilterBank(8, 4, 3), FilterBank(8, 4, 1, padding="circular")], ids=repr)
def test_later_layers_see_a_picture_under_any_group(bank, group):
    patches = PatchNorm(3, padding="circular")
    network, X = Network([bank, patches, Dense(templates="data"), Relu(), GlobalPool()], group=group), NOISE[:, :13]
    fitted = hkm.NetworkFeatures(network, width=5, normalize=False, input_shape=X.shape[1:]).fit(X)
    np.testing.assert_allclose(fitted.transform(X), finite.features(fitted.network_, X), atol=1e-4)
    assert Network.from_json(fitted.network_.to_json()) == fitted.network_


def test_three_axes_are_taken_for_signals():
    network = Network([FilterBank(16, 4), Conv((3, 3)), GlobalPool()])
    assert hkm.NetworkFeatures(network, width=5).fit(NOISE).input_shape_ == (203, 2)


def test_the_exact_kernel_refuses_it_by_name():
    with pytest.raises(hkm.InputError, match=r"FilterBank\(16\).*no exact kernel.*NetworkFeatures"):
        NetworkKernel(Network([FilterBank(16), Conv(3), Relu(), GlobalPool()]))(NOISE)


@pytest.mark.parametrize("wrong", [{"size": 3}, {"size": 0.02}, {"bands": 0}, {"stride": 0}, {"floor": 0}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(hkm.InputError, match=next(iter(wrong))):
        FilterBank(**{"size": 16, **wrong})


def test_an_image_is_refused():
    with pytest.raises(hkm.InputError, match="needs a signal"):
        Network([FilterBank(16)]).shapes((32, 32, 1))
