"""Holding an exported graph to hkm's own answers, before it is written."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnxruntime

from hkm.exporting.outputs import Output, answers, located
from hkm.exporting.ports import Example
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current


def largest_difference(
    file: bytes, estimator: Any, outputs: Mapping[str, Output], examples: Iterable[Example]
) -> float:
    """Between ONNX Runtime's outputs and hkm's, each in its unit."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = current().threads, 3
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    (estimator := copy.copy(estimator)).channels_first = False
    differences, examples = [], list(examples)  # what they warn of is for the user
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # generated inputs may be unlike the training data
        for X, feeds in examples:
            expected = answers(estimator, X) | ({"map": located(estimator, X)} if "map" in outputs else {})
            for name, found in zip(expected, session.run(list(expected), feeds)):
                differences.append(_difference(found, expected[name], outputs[name]))
    if not differences:
        raise InputError("None of the given inputs has the bands of the training images, so none can check the export.")
    return max(differences)


def _difference(found: np.ndarray, expected: np.ndarray, output: Output) -> float:
    known = ~np.isnan(expected)
    if found.shape != expected.shape or not np.array_equal(~np.isnan(found), known):
        return np.inf
    units = np.maximum(np.abs(expected) * output.unbounded, output.unit)
    return float(np.max(np.abs(found - expected) / units, where=known, initial=0))
