"""An ONNX graph that is written by computing with its tensors as with NumPy's arrays.

So a layer's or a head's own NumPy code gives its graph, and there is no second copy of it to keep in step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hkm.runtime.errors import InputError

OPSET = 19  # the first in which strings can be compared
_END = np.iinfo(np.int64).max

# What NumPy's functions become; `operations` fills it.
READINGS: dict[Any, Callable[..., Any]] = {}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = count()
        self._known: dict[tuple[Any, ...], str] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Tensor:
        self.inputs.append(_declared(name, np.dtype(dtype), shape))
        return Tensor(self, name, dtype, len(shape))

    def output(self, name: str, tensor: Tensor, shape: Sequence[int | str]) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self.outputs.append(_declared(name, tensor.dtype, shape))

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """`value` as a tensor; equal ones are stored once."""
        array = np.asarray(value, dtype)
        array = array.astype(object) if array.dtype.kind == "U" else array
        content = tuple(array.flat) if array.dtype == object else array.tobytes()
        if (key := (array.dtype, array.shape, content)) not in self._known:
            self._known[key] = self._new_name()
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return Tensor(self, self._known[key], array.dtype, array.ndim)

    def tensor(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        return self.constant(value, dtype)

    def add(
        self,
        operator: str,
        *inputs: Any,
        dtype: DTypeLike | None = None,
        ndim: int | None = None,
        unused: int = 0,
        **how: Any,
    ) -> Tensor:
        """One node. Its output has the first input's type and rank unless others are given; `unused` ones follow."""
        first = self.tensor(inputs[0])
        names = ["" if each is None else self.tensor(each).name for each in inputs]
        out = Tensor(
            self, self._new_name(), first.dtype if dtype is None else dtype, first.ndim if ndim is None else ndim
        )
        outputs = [out.name, *(self._new_name() for _ in range(unused))]
        self.nodes.append(helper.make_node(operator, names, outputs, **how))
        return out

    def vector(self, numbers: Sequence[Any]) -> Tensor:
        """Whole numbers, of which some may be known only when the graph runs."""
        if not any(isinstance(each, Tensor) for each in numbers):
            return self.constant(numbers, np.int64)
        return self.add("Concat", *(self.tensor(each, np.int64).reshape(1) for each in numbers), axis=0)

    def arange(self, stop: Any) -> Tensor:
        if not isinstance(stop, Tensor):
            return self.constant(np.arange(stop, dtype=np.int64))
        return self.add("Range", np.int64(0), stop, np.int64(1), ndim=1)

    def for_each(self, batch: Any, work: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
        """Stack what `work` gives for each item of `batch`, so that memory does not grow with the batch."""
        total, outer, self.nodes = batch.length(0), self.nodes, []
        at, going = (Tensor(self, self._new_name(), dtype, 0) for dtype in (np.int64, bool))
        results = [self.add("Identity", each) for each in (going, *work(batch.take(at, 0)))]
        body = helper.make_graph(self.nodes, self._new_name(), [_ranked(at), _ranked(going)], [*map(_ranked, results)])
        stacked = [Tensor(self, self._new_name(), each.dtype, each.ndim + 1) for each in results[1:]]
        inputs = [total.name, self.constant(True).name]
        self.nodes = [*outer, helper.make_node("Loop", inputs, [each.name for each in stacked], body=body)]
        return stacked

    def finished(self) -> GraphProto:
        used = set(_names_read(self.nodes))
        constants = [each for each in self.constants if each.name in used]
        return helper.make_graph(self.nodes, "hkm", self.inputs, self.outputs, constants)

    def _new_name(self) -> str:
        return f"hkm/{next(self._numbers)}"


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph, of which only the type and the rank are known. Changing it in place renames it."""

    def __init__(self, graph: Graph, name: str, dtype: DTypeLike, ndim: int) -> None:
        self.graph, self.name, self.dtype, self.ndim = graph, name, np.dtype(dtype), ndim

    def __bool__(self) -> bool:
        raise InputError("A function that branches on its input's values cannot be exported.")

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        return self._read(
            function if method == "__call__" else method, inputs, options, None if out is None else out[0]
        )

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: dict[str, Any]) -> Any:
        return self._read(function, inputs, options, options.pop("out", None))

    def _read(self, function: Any, inputs: Any, options: dict[str, Any], out: Tensor | None) -> Any:
        if function not in READINGS:
            raise InputError(f"The function {getattr(function, '__name__', function)} cannot be exported.")
        result = READINGS[function](*inputs, **options)
        if out is None:
            return result
        out.name, out.ndim = result.astype(out.dtype).name, result.ndim
        return out

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        if np.dtype(dtype) == self.dtype:
            return Tensor(self.graph, self.name, self.dtype, self.ndim)
        return self.graph.add("Cast", self, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def length(self, axis: int) -> Tensor:
        return self.graph.add("Shape", self, dtype=np.int64, ndim=1).take(axis, 0)

    def reshape(self, *shape: Any) -> Tensor:
        """A size of 0 keeps that axis as it is."""
        return self.graph.add("Reshape", self, self.graph.vector(shape), ndim=len(shape))

    def transpose(self, *axes: int) -> Tensor:
        return self.graph.add("Transpose", self, perm=axes)

    @property
    def T(self) -> Tensor:
        return self.transpose(*reversed(range(self.ndim)))

    def take(self, indices: Any, axis: int) -> Tensor:
        indices = self.graph.tensor(indices, np.int64)
        return self.graph.add("Gather", self, indices, ndim=self.ndim - 1 + indices.ndim, axis=axis)

    def __getitem__(self, key: Any) -> Tensor:
        """By slices, None, an ellipsis and whole numbers, and by at most one array of indices."""
        parts = list(key) if isinstance(key, tuple) else [key]
        named = sum(part is not None and part is not ... for part in parts)
        result, axis = self.astype(self.dtype), 0
        for part in parts:
            before = result.ndim
            if part is ...:
                axis += self.ndim - named - 1
            elif part is None:
                result, before = self.graph.add("Unsqueeze", result, [axis], ndim=before + 1), before + 1
            elif not isinstance(part, slice):
                result = result.take(part, axis)
            elif any(each is not None for each in (part.start, part.stop, part.step)):
                result = result._sliced(part, axis)
            axis += 1 + result.ndim - before
        return result

    def _sliced(self, span: slice, axis: int) -> Tensor:
        step = span.step or 1
        start = (0 if step > 0 else -1) if span.start is None else span.start
        stop = (_END if step > 0 else -_END) if span.stop is None else span.stop
        return self.graph.add("Slice", self, *(self.graph.vector([each]) for each in (start, stop, axis, step)))

    def sum(self, axis: Any, **options: Any) -> Tensor:
        return READINGS[np.sum](self, axis, **options)

    def mean(self, axis: Any, **options: Any) -> Tensor:
        return READINGS[np.mean](self, axis, **options)

    def max(self, axis: Any, **options: Any) -> Tensor:
        return READINGS[np.max](self, axis, **options)

    def argmax(self, axis: int) -> Tensor:
        return self.graph.add("ArgMax", self, dtype=np.int64, ndim=self.ndim - 1, axis=axis, keepdims=0)


def _declared(name: str, dtype: np.dtype, shape: Sequence[int | str | None]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _ranked(tensor: Tensor) -> ValueInfoProto:
    return _declared(tensor.name, tensor.dtype, [None] * tensor.ndim)


def _names_read(nodes: Sequence[NodeProto]) -> list[str]:
    inner = (name for node in nodes for attribute in node.attribute for name in _names_read(attribute.g.node))
    return [*(name for node in nodes for name in node.input), *inner]
