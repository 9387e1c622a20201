import importlib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure


@pytest.fixture
def curves(monkeypatch):
    """Draw one of the quick figures of docs/theory.md, and give each panel's heights."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")

    def draw(name):
        panels = Figure().subplots(1, 2)
        getattr(importlib.import_module("theory_figures"), name)(*panels, np.random.default_rng(0))
        return [[np.asarray(line.get_ydata()) for line in panel.lines] for panel in panels]

    return draw


def test_only_the_mean_with_no_bias_confuses_a_signal_with_its_negative(curves):
    along, (plain, biased, maximum) = curves("selectivity")
    assert max(curve[::20].max() for curve in along) < 1e-5
    assert plain[-1] < 1e-5 and min(biased[-1], maximum[-1]) > 0.05


def test_pooled_features_give_kernels_and_the_printed_soft_max_vanishes(curves):
    (features, similarities), (lehmer, _, printed, _) = curves("pooling")
    assert features.min() > 0 and similarities[-1] == pytest.approx(-0.14, abs=0.005)
    assert lehmer[-1] == pytest.approx(0.9) and printed[-1] < 1e-15
