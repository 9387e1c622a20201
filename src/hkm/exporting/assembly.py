"""A whole ONNX file for an estimator: inputs, model, outputs and metadata."""

import json
from typing import Any

import onnx

import hkm
from hkm.exporting import detectors, local  # noqa: F401  (they register their readings)
from hkm.exporting.checking import largest_difference
from hkm.exporting.graph import OPSET, Graph
from hkm.exporting.models import reading
from hkm.exporting.outputs import outputs, plain_labels
from hkm.layers import Sign, Step, Winner
from hkm.layers.structure import walk
from hkm.runtime.errors import InputError
from hkm.runtime.resources import format_bytes
from hkm.runtime.sampling import generator

_IR_VERSION = 9  # that of the opset, so that older runtimes open the file
_TOLERANCE = 1e-3
_ROUNDED_TOLERANCE = 1e-2  # where features are rounded or thresholded, so that the last bit can move a whole step


def checked_file(estimator: Any, X: Any) -> tuple[bytes, float]:
    """The file, and the largest difference from hkm's answers on some of `X`, or on generated inputs."""
    graph, (port, each, finish) = Graph(), reading(estimator.model_)
    named = outputs(estimator, *finish(*port.for_each(graph, each)))
    for name, output in named.items():
        graph.output(name, output.values, ("n", *output.shape))
    file = _serialised(graph, {**_described(estimator), **port.described()})

    examples = port.generated(generator(0)) if X is None else port.given(estimator.batch_of(X))
    difference, allowed = largest_difference(file, estimator, named, examples), _tolerance(estimator.model_)
    if not difference <= allowed:
        raise InputError(
            f"ONNX Runtime's answers differ from hkm's by {difference:.2g} on {'generated' if X is None else 'these'} "
            f"inputs, where {allowed:g} is allowed, so nothing was written."
            + " Give some real data to check on."
            * (X is None)
        )
    return file, difference


def _serialised(graph: Graph, metadata: dict[str, Any]) -> bytes:
    if (size := sum(len(each.raw_data) for each in graph.constants)) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(
            f"This model takes {format_bytes(size)}, and an ONNX file holds 2 GB. Fit with a lower effort."
        )
    file = onnx.helper.make_model(
        graph.finished(),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="hkm",
        producer_version=hkm.__version__,
    )
    onnx.helper.set_model_props(
        file, {key: json.dumps(value) for key, value in metadata.items() if value not in (None, ())}
    )
    return bytes(file.SerializeToString())


def _described(estimator: Any) -> dict[str, Any]:
    files = getattr(estimator, "reading_", None)
    return {
        "kind": estimator.kind_,
        "classes": plain_labels(estimator.classes_).tolist() if hasattr(estimator, "classes_") else None,
        "threshold": getattr(estimator, "offset_", None),
        **{name: getattr(files, name, None) for name in ("targets", "rate", "window", "hop")},
    }


def _tolerance(model: Any) -> float:
    layers = walk(getattr(model, "network", None) or ())
    rounded = getattr(model, "integers", False) or any(isinstance(each, Step | Sign | Winner) for each in layers)
    return _ROUNDED_TOLERANCE if rounded else _TOLERANCE
