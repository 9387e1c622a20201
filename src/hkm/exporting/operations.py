"""What NumPy's and SciPy's functions become in a graph, in the operators and types that ONNX Runtime has."""

from collections.abc import Callable, Sequence
from functools import partial
from math import pi, sqrt
from typing import Any

import numpy as np
from scipy import special

from hkm.exporting.graph import READINGS, Graph, Tensor

np_: Any = np  # for calls whose arguments are tensors, which NumPy's annotations do not know


def _graph_of(values: Sequence[Any]) -> Graph:
    return next(each.graph for each in values if isinstance(each, Tensor))


def _alike(values: Sequence[Any], *least: Any) -> list[Tensor]:
    """Tensors of the type that NumPy would compute in."""
    types = (each.dtype if isinstance(each, Tensor) else np.asarray(each) if np.ndim(each) else each for each in values)
    dtype = np.result_type(*types, *least)
    return [_graph_of(values).tensor(each, dtype) for each in values]


def _elementwise(operator: str, *values: Any, least: tuple[Any, ...] = (), dtype: Any = None, **how: Any) -> Tensor:
    tensors = _alike(values, *least)
    return tensors[0].graph.add(operator, *tensors, dtype=dtype, ndim=max(each.ndim for each in tensors), **how)


def _in_float32(operator: str, x: Tensor) -> Tensor:
    return x.graph.add(operator, x.astype(np.float32)).astype(np.result_type(x.dtype, 1.0))


def _remainder(a: Any, b: Any) -> Any:
    a, b = _alike([a, b])
    return _elementwise("Mod", a, b) if a.dtype.kind == "i" else a - np_.floor(a / b) * b


def _floor_divide(a: Any, b: Any) -> Any:
    a, b = _alike([a, b])
    return _elementwise("Div", a - a % b, b) if a.dtype.kind == "i" else np_.floor(a / b)


def _power(a: Any, b: Any) -> Any:
    return a * a if isinstance(b, int | float) and b == 2 else _elementwise("Pow", a, b)


def _arcsinh(x: Any) -> Any:
    wide = x.astype(np.float64)  # the operator is for float32 only, and in float32 this formula loses small numbers
    return (np.sign(wide) * np.log(np.abs(wide) + np.sqrt(wide * wide + 1))).astype(x.dtype)


def _matmul(a: Any, b: Any) -> Tensor:
    a, b = _alike([a, b])
    ndim = max(a.ndim, b.ndim) - (min(a.ndim, b.ndim) == 1)
    return a.graph.add("MatMul", a, b, ndim=ndim)


def _where(condition: Any, a: Any, b: Any) -> Tensor:
    graph = _graph_of([condition, a, b])
    both = [a, b] if isinstance(a, Tensor) or isinstance(b, Tensor) else [graph.constant(a), b]
    tensors = [graph.tensor(condition, bool), *_alike(both)]
    return graph.add("Where", *tensors, dtype=tensors[1].dtype, ndim=max(each.ndim for each in tensors))


def _reduced(operator: str, x: Tensor, axis: Any, *, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """`dtype` asks NumPy for a wider sum, which the runtime's pairwise sums do without."""
    axes = np.atleast_1d(axis).astype(np.int64)
    x = x.astype(np.int64) if x.dtype == bool else x
    return x.graph.add(operator, x, axes, ndim=x.ndim - len(axes) * (not keepdims), keepdims=int(keepdims))


def _concatenate(parts: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Tensor:
    tensors = _alike(parts) if dtype is None else [_graph_of(parts).tensor(each, dtype) for each in parts]
    return tensors[0] if len(tensors) == 1 else tensors[0].graph.add("Concat", *tensors, axis=axis)


def _moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return x.transpose(*order)


def _round(x: Any, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals


def _einsum(equation: str, a: Tensor, b: Tensor) -> Tensor:
    return a.graph.add("Einsum", a, b, ndim=len(equation.partition("->")[2]), equation=equation)


def squares(x: Any, axis: Any = -1, *, keepdims: bool = True) -> Any:
    """The sum of squares, in one pass."""
    return _reduced("ReduceSumSquare", x, axis, keepdims=keepdims)


def softmax(x: Any, *, log: bool = False) -> Any:
    return x.graph.add("LogSoftmax" if log else "Softmax", x, axis=-1)


_ON_NUMBERS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.maximum: "Max",
    np.minimum: "Min",
}
_ON_FLOATS = {
    np.true_divide: "Div",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.sin: "Sin",
    np.tanh: "Tanh",
    np.floor: "Floor",
    np.rint: "Round",
    special.expit: "Sigmoid",
}
_TRUTHS = {
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.isnan: "IsNaN",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}
_OTHERS: dict[Any, Callable[..., Any]] = {
    np.square: lambda x, dtype=None: x * x,
    np.power: _power,
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.cos: lambda x: np.sin(x + pi / 2),  # only the sine is there for float64
    np.expm1: lambda x: np.exp(x) - 1,
    np.log1p: lambda x: np.log(x + 1),
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))),
    np.arcsinh: _arcsinh,
    special.erf: partial(_in_float32, "Erf"),
    special.ndtr: lambda x: (1 + special.erf(x / sqrt(2))) / 2,
    np.matmul: _matmul,
    np.where: _where,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.round: _round,
    np.sum: partial(_reduced, "ReduceSum"),
    np.mean: partial(_reduced, "ReduceMean"),
    np.max: partial(_reduced, "ReduceMax"),
    np.min: partial(_reduced, "ReduceMin"),
    np.cumsum: lambda x, axis: x.graph.add("CumSum", x.astype(np.result_type(x.dtype, 1)), np.int64(axis)),
    np.concatenate: _concatenate,
    np.hstack: partial(_concatenate, axis=1),
    np.column_stack: lambda columns: _concatenate([each[:, None] if each.ndim == 1 else each for each in columns], 1),
    np.einsum: _einsum,
    np.moveaxis: _moveaxis,
    np.result_type: lambda *parts: np.result_type(
        *(each.dtype if isinstance(each, Tensor) else each for each in parts)
    ),
}

READINGS.update(_OTHERS)
READINGS.update({key: partial(_elementwise, name, dtype=bool) for key, name in _TRUTHS.items()})
# Beside a Python number, truths become whole numbers, or whole numbers floats, and floats keep their type.
READINGS.update({key: partial(_elementwise, name, least=(1,)) for key, name in _ON_NUMBERS.items()})
READINGS.update({key: partial(_elementwise, name, least=(1.0,)) for key, name in _ON_FLOATS.items()})
