"""Run a `Chain` on one pair of inputs, and then run it backwards. The lanes of a vector are columns of x.

For one offset between the columns, the rows of x stream through a stage's passes. Each of them is a *sheet*, with an
entry for every row of y, and a few sheets are all that is live. A window keeps the sums along the last two sheets, and
gives its result one sheet late. It is its own transpose, so the gradient streams through in just the same way.
"""

from typing import Any

import numpy as np

from hkm.kernels.exact.sheet_loops import Memory, across, add, pass_backward, pass_forward, pixels
from hkm.runtime.jit import jit
from hkm.runtime.simd import (
    apart,
    inlined,
    keep_apart,
    lanes,
    load,
    pasted,
    splat,
    store,
)


@inlined
def scratch_places(stage: Any, tracks: int) -> Any:
    """Where the parts of a stage's scratch start, and its size. Each sheet has a row of zeros after it.

    They are three masks, three sheets (the last all zeros), y's planes at the offset, their gradients, the rings of the
    windows, and the sums over the rows.
    """
    pitch, plane = stage["pitch"], stage["height"] * stage["pitch"]
    planes = 3 * pitch + 3 * tracks * (plane + pitch) + pitch
    rings = planes + 2 * stage["planes"] * plane
    sums = rings + (stage["depth"] + 1) * tracks * 2 * (2 * plane + pitch)
    return (
        3 * pitch,
        planes,
        planes + stage["planes"] * plane,
        rings,
        sums,
        sums + tracks * stage["output_count"] * pitch,
    )


@inlined
def _clear(array: Any, start: int, stop: int) -> None:
    for at in range(start, stop, lanes(array)):
        store(array, at, splat(array, 0))


@apart
def _sum_rows(
    chain: Any, scratch: Any, stage: Any, row: int, track: int, sheet: int, sums: int, backward: bool
) -> None:
    """Add the sheet of this row of x to the sums over the rows; or the other way."""
    keep_apart()
    pitch, first, sums = stage.pitch, stage.rows + row, sums + track * stage.output_count * stage.pitch
    for number in range(np.uintp(chain.rows[first]), np.uintp(chain.rows[first + 1])):
        term, weight = chain.terms[number], splat(scratch, chain.weights[number])
        source, target = sheet + np.intp(term.source), sums + np.intp(term.target)
        source, target = (target, source) if backward else (source, target)
        for column in range(0, pitch, lanes(scratch)):
            add(scratch, target + column, weight * load(scratch, source + column))


@apart
def _sum_columns(chain: Any, memory: Memory, stage: Any, offset: int, track: int, sums: int, backward: bool) -> None:
    """Add one offset's sums over the rows to the stage's result; or the other way."""
    keep_apart()
    scratch, states, terms, weights = memory.scratch, memory.states, chain.terms, chain.weights
    sums, result = sums + track * stage.output_count * stage.pitch, stage.result + track * stage.result_size
    start, stop = np.uintp(chain.offsets[offset, 1]), np.uintp(chain.offsets[offset, 2])
    for output in range(stage.output_count):
        own, place = np.uintp(sums + output * stage.pitch), np.uintp(result + chain.outputs[stage.outputs + output])
        if backward:
            for n in range(start, stop):
                scratch[own + terms[n].source] += weights[n] * states[place + terms[n].target]
        else:
            for n in range(start, stop):
                states[place + terms[n].target] += weights[n] * scratch[own + terms[n].source]


@inlined
def _copy(source: Any, start: int, target: Any, at: int, count: int) -> None:
    for each in range(0, count, lanes(source)):
        store(target, at + each, load(source, start + each))


@pasted
def _stream(chain: Any, memory: Memory, stage: Any, number: int, backward: bool) -> None:
    """All the sheets of the stage's offset of this `number`, between its source and its sums over the rows."""
    scratch, tracks, height, pitch = memory.scratch, chain.tracks, stage.height, stage.pitch
    (sheets, planes, _, rings, sums, _), plane = scratch_places(stage, tracks), height * pitch
    first = stage.passes + stage.depth * backward
    size, ring, relus = plane + pitch, 2 * plane + pitch, (stage.planes - stage.channels) // 2
    state = stage.source + chain.offsets[stage.offsets + number, 0] * height * plane
    for time in range(height + stage.depth):
        row, source, out = time, sheets, sheets + tracks * size
        for track in range(tracks if row < height else 0):
            if backward:
                _clear(scratch, source + track * size, source + track * size + plane)
                _sum_rows(chain, scratch, stage, row, track, source + track * size, sums, backward)
            elif not stage.channels:
                _copy(memory.states, state + track * stage.size + row * plane, scratch, source + track * size, plane)
            elif track:
                _clear(scratch, source + size, source + size + plane)
            else:
                pixels(memory, stage, row, planes, source, backward)
        for n in range(stage.depth + backward):
            each, given = chain.passes[first + n], sheets + 2 * tracks * size if row == height else source
            diagonal = rings + n * tracks * 2 * ring + (height - row) * pitch
            older, newer = diagonal + row % 2 * ring, diagonal + (1 - row % 2) * ring
            if each.windowed:
                for track in range(tracks if 0 <= row < height else 0):  # the entries that complete no diagonal
                    for at in range(0, pitch if row else plane, lanes(scratch)):
                        left, right = load(scratch, pitch + at % pitch), load(scratch, 2 * pitch + at % pitch)
                        entry = across(scratch, given + track * size + at, left, right)
                        store(scratch, older + track * 2 * ring + at, entry)
                row -= 1
            if 0 <= row < height:
                own = stage.table + (each.plane * height + row) * (stage.width + pitch)
                taped = stage.tape + ((number * relus + each.relu) * height + row) * plane * (2 * tracks - 1)
                places = given, out, older + pitch, newer + pitch, own, planes + each.plane * plane, taped
                if backward:
                    pass_backward(memory, stage, each, chain.numbers[first + n], tracks > 1, places)
                else:
                    pass_forward(memory, stage, each, chain.numbers[first + n], tracks > 1, places)
                source, out = out, source
        for track in range(tracks if 0 <= row < height else 0):
            if not backward:
                _sum_rows(chain, scratch, stage, row, track, source + track * size, sums, backward)
            elif not stage.channels:
                _copy(scratch, source + track * size, memory.states, state + track * stage.size + row * plane, plane)
            elif not track:
                pixels(memory, stage, row, planes, source, backward)


@jit(reorder=False, allocates=False)
def run(chain: Any, memory: Memory, backward: bool) -> None:
    """Forward, leave the result at the end of the states. Backward, take its gradient there to the tables."""
    scratch, tracks = memory.scratch, chain.tracks
    for index in range(len(chain.stages)):
        stage = chain.stages[len(chain.stages) - 1 - index if backward else index]
        width, pitch, both = stage.width, stage.pitch, backward and len(memory.y_gradient) > 0
        _, planes, gradients, rings, sums, end = scratch_places(stage, tracks)
        _clear(scratch, 0, planes)
        start, size = (stage.source, stage.size) if backward else (stage.result, stage.result_size)
        for at in range(start, start + tracks * size):
            memory.states[at] = 0
        for number in range(stage.offset_count):
            offset = chain.offsets[stage.offsets + number, 0]
            for p in range(width):  # the masks: inside the image, and with a neighbour on the left and on the right
                q = p + offset - (width if p + offset >= width else 0)
                scratch[p], scratch[pitch + p], scratch[2 * pitch + p] = 1, min(p, q) > 0, max(p, q) < width - 1
            for line in range(stage.planes * stage.height):
                _copy(memory.y, stage.table + line * (width + pitch) + offset, scratch, planes + line * pitch, pitch)
            _clear(scratch, gradients if both else rings, end)
            for track in range(tracks if backward else 0):
                _sum_columns(chain, memory, stage, stage.offsets + number, track, sums, backward)
            _stream(chain, memory, stage, number, backward)
            for track in range(0 if backward else tracks):
                _sum_columns(chain, memory, stage, stage.offsets + number, track, sums, backward)
            for line in range(stage.planes * stage.height if both else 0):
                for column in range(0, pitch, lanes(scratch)):
                    place = stage.table + line * (width + pitch) + offset + column
                    add(memory.y_gradient, place, load(scratch, gradients + line * pitch + column))
