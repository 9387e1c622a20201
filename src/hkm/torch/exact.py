"""Run the exact kernel's `Program` on tensors. A slot is a row of `state`, with a column for each pair of inputs."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hkm.kernels.exact import duals, planner
from hkm.kernels.exact.planner import Program
from hkm.torch.duals import dual

_TEMPORARIES = 24  # arrays of the size of one operation's tasks


class Machine:
    """A program with its tables on a device. `cells` is about the numbers that it needs for each pair."""

    def __init__(self, program: Program, put: Callable[[np.ndarray], Tensor]) -> None:
        self.program, self.put = program, put
        tasks = program.tasks
        fields = {name: tasks[name] for name in tasks.dtype.names or ()}
        fields["a"] = np.where(tasks["a"] == planner.SLIDES, np.roll(tasks["b"], 1), tasks["a"])
        self.tasks = {name: put(field.astype(np.int64)) for name, field in fields.items()}
        self.terms, self.weights = put(program.terms.astype(np.int64)), put(program.weights)
        heights, widths = (np.diff(starts, axis=0) for starts in (program.row_starts, program.column_starts))
        self.cells = program.slots + _TEMPORARIES * int((heights.max(axis=0) * widths.max(axis=0)).max())

    def run(self, x: Tensor, y: Tensor, wholes: Tensor) -> Tensor:
        """K and T, (2, pairs), for the tables `x` and `y`, which have a column for each pair."""
        program = self.program
        state, rows_at, columns_at = x.new_zeros((program.slots, x.shape[1])), program.row_starts, program.column_starts
        for down, across in product(range(len(rows_at) - 1), range(len(columns_at) - 1)):
            active = (rows_at[down + 1] > rows_at[down]) & (columns_at[across + 1] > columns_at[across])
            for n in np.flatnonzero(active):
                rows, columns = slice(*rows_at[down : down + 2, n]), slice(*columns_at[across : across + 2, n])
                self._operate(program.operations[n], state, rows, columns, x, y, wholes)
        return state[[program.result, program.result + 1 if program.tracked else 0]]

    def _address(self, rows: slice, columns: slice, field: str) -> Tensor:
        return self.tasks[field][rows, None] + self.tasks[field][columns]

    def _operate(
        self, step: Any, state: Tensor, rows: slice, columns: slice, x: Tensor, y: Tensor, wholes: Any
    ) -> None:
        at, numbers = partial(self._address, rows, columns), self.program.numbers[step["start"] : step["stop"]].tolist()
        tracks, carried, code = range(1 + step["tracked"]), int(step["carried"]), step["code"]
        if code == planner.PIXELS:
            results: list[Any] = [sum(x[at("p") + channel] * y[at("q") + channel] for channel in range(step["count"]))]
        elif code == planner.WHOLE:
            results = [wholes[step["count"], track] for track in tracks]
        elif code == planner.BLEND:
            a, b = at("a"), at("b")
            results = [numbers[0] * state[a] + numbers[1] * state[b]]
            if step["tracked"]:
                results.append(
                    numbers[0] * state[(a + 1) * (carried & 1)] + numbers[1] * state[(b + 1) * (carried >> 1)]
                )
        elif code in (planner.AFFINE, planner.SERIES):
            kernel, tangent = state[at("a")], state[(at("a") + 1) * carried]
            if code == planner.AFFINE:
                scale, shift, gain, tangent_shift = numbers
                results = [scale * kernel + shift, scale * tangent + gain * kernel + tangent_shift]
            else:
                value, slope = _series(kernel, x, at("p"), y, at("q"), step["count"])
                results = [value, slope * tangent]
            results = results[: len(tracks)]
        elif code == planner.POINT:
            scale, shift, trained, *constants = numbers
            kernel = scale * self._window(state, rows, columns, 0) + shift
            tangent = scale * self._window(state, rows, columns, 1) + trained * kernel if carried else kernel
            if step["formula"] != duals.NONE:
                p, q = at("p"), at("q")
                kernel, slope = dual(step["formula"], kernel, x[p], y[q], x[p + 1] * y[q + 1], constants)
                tangent = slope * tangent if step["tracked"] else tangent
            results = [kernel, tangent][: len(tracks)]
        elif code == planner.MIX_ROWS:
            results = [self._mix(state, rows, columns, track) for track in tracks]
        else:
            results = [self._mix(state, columns, rows, track).transpose(0, 1) for track in tracks]
        for track, result in enumerate(results):
            state[at("out") + track] = result

    def _window(self, state: Tensor, rows: slice, columns: slice, track: int) -> Tensor:
        """The sum over a short window. Slot 0 holds zeros."""
        down, across = (torch.stack([self.tasks[tap][part] for tap in "abc"]) for part in (rows, columns))
        reads = torch.where(across >= 0, down[..., None, None] + across + track, 0)
        return state[reads].sum((0, 2))

    def _mix(self, state: Tensor, own: slice, across: slice, track: int) -> Tensor:
        """Weighted sums along the axis of the tasks `own`, as one product, which rounds alike on every run."""
        tasks = self.program.tasks[own]
        terms = slice(tasks["a"][0], tasks["b"][-1])
        numbers = torch.arange(terms.start, terms.stop, device=state.device)
        owned = (self.tasks["a"][own, None] <= numbers) & (numbers < self.tasks["b"][own, None])
        values = state[self.terms[terms, None] + self.tasks["a"][across] + track]
        before = state[(self._address(own, across, "out") + track) * (self.tasks["c"][own, None] > 0)]
        return before + torch.tensordot(owned * self.weights[terms], values, 1)


def _series(correlation: Tensor, x: Tensor, p: Tensor, y: Tensor, q: Tensor, terms: int) -> tuple[Tensor, Tensor]:
    """The polynomial whose coefficients are x[p + n] y[q + n], and its derivative."""
    value = slope = torch.zeros_like(correlation)
    for n in reversed(range(terms)):
        value, slope = value * correlation + x[p + n] * y[q + n], slope * correlation + value
    return value, slope
