"""Densities, the classifiers that rest on them, and hierarchical vector quantisation."""

from hkm.density.histogram import HistogramDensity
from hkm.density.hvq import HVQ
from hkm.density.knn import KNNDensity
from hkm.density.knn_classifier import KNNClassifier
from hkm.density.parzen import ParzenDensity
from hkm.density.parzen_classifier import ParzenClassifier

__all__ = ["HVQ", "HistogramDensity", "KNNClassifier", "KNNDensity", "ParzenClassifier", "ParzenDensity"]
