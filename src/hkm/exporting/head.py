"""The ONNX reading of the head on a network's features."""

from typing import Any

import numpy as np

from hkm.auto.head import Head
from hkm.exporting.operations import squares

# A row meets the kept bytes as two digits of this base, so that those stay bytes. A digit plus half the base is at most
# 128, and two of its products with bytes fit the 16 bits in which some processors add them.
_BASE = 128


def head_scores(head: Head, features: Any) -> Any:
    """Float32 scores (n, outputs) for raw `features` (n, columns)."""
    scaler, solution = head.scaler, head.solution
    rows = scaler(features)
    if not head.gamma:
        return rows @ np.float32(solution.coef) + np.float32(solution.intercept)
    products = byte_products(rows * (scaler.weight * np.float32(scaler.step)), head.centers)
    distances = squares(rows) + np.float32(scaler.squares(head.centers)) - 2 * products
    # In float64, since the coefficients are large and cancel.
    kernel = np.exp(-head.gamma * np.maximum(distances, 0).astype(np.float64))
    return (kernel @ solution.coef + solution.intercept).astype(np.float32)


def byte_products(rows: Any, kept: np.ndarray) -> Any:
    """`rows @ kept.T` for int8 `kept`, with each row rounded to 14 bits."""
    graph, half = rows.graph, _BASE // 2
    units = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-30) / half
    high = np.rint(rows / units)
    low = np.rint((rows / units - high) * _BASE)
    digits = (np.concatenate([high, low]) + half).astype(np.uint8)
    sums = graph.add("MatMulInteger", digits, np.ascontiguousarray(kept.T), np.uint8(half), dtype=np.int32)
    sums = sums.astype(np.float32).reshape(2, -1, len(kept))
    return (sums[0] + sums[1] / _BASE) * units
