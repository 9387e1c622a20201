"""`hkm gram`."""

from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import hkm
from hkm.cli.inputs import Reader, check_output, reads_data
from hkm.cli.terminal import say
from hkm.runtime.errors import InputError, check_choice, check_number, suggest

if TYPE_CHECKING:
    from hkm.layers import Network

_PRESETS = {f"myrtle{depth}": depth for depth in (5, 7, 10)}
_ITEMS = ("a vector of length {}", "a signal of {} x {} (samples, channels)", "an image of {} x {} x {}")


@reads_data
def gram(
    read: Reader,
    data: Annotated[Path, Argument(metavar="DATA", help="The inputs of the rows.", show_default=False)],
    network: Annotated[
        str, Option(metavar="NAME|FILE", help="myrtle5, myrtle7, myrtle10, or a network's JSON.", show_default=False)
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .npy to write.", show_default=False)],
    other: Annotated[
        Path | None, Argument(metavar="[DATA2]", help="The inputs of the columns. [default: DATA]", show_default=False)
    ] = None,
    get: Annotated[str, Option(metavar="KINDS", help="nngp, ntk, or nngp,ntk for the two in one array.")] = "nngp",
    dtype: Annotated[str, Option(metavar="TYPE", help="float32 or float64.")] = "float32",
    kind: Annotated[str, Option("--kind", metavar="KIND", help="image, series or table.")] = "auto",
    input_shape: Annotated[
        str | None, Option(metavar="H,W,C", help="The shape of the image or signal that each flat row holds.")
    ] = None,
    divide_by: Annotated[
        float | None, Option(metavar="NUMBER", help="Divide the inputs first, such as by 255.")
    ] = None,
    restart: Annotated[bool, Option("--restart", help="Throw away an unfinished run's work.")] = False,
) -> None:
    """Write the exact kernel matrix of a network. After an interruption, the same command goes on."""
    import numpy as np

    from hkm.cli.gram_inputs import fingerprint, open_inputs
    from hkm.kernels.network import KINDS, NetworkKernel
    from hkm.kernels.tiling import OnDemand, TileWork, Tiling
    from hkm.runtime.tiles import map_tiles
    from hkm.store.matrix_file import matrix_file

    paths = [data] if other is None else [data, other]
    kinds = tuple(dict.fromkeys(check_choice("--get", name.strip().lower(), KINDS) for name in get.split(",")))
    numbers = np.dtype(check_choice("--dtype", dtype, ("float32", "float64")))
    divisor = None if divide_by is None else check_number("--divide-by", divide_by, above=0)
    layers, item_shape = _network(network), _shape(input_shape)
    check_output(output, [*paths, Path(network)])
    if output.suffix.lower() != ".npy":
        raise InputError(f"The matrix is written in NumPy's format, so the output must end in .npy; got {output}.")
    sources = open_inputs(partial(read, kind=kind, labels=False), paths, numbers, divisor)
    kernel = NetworkKernel(layers, dtype=dtype, input_shape=item_shape or sources[0].item_shape)

    prepare = partial(kernel.prepare_for, ntk="ntk" in kinds)
    with hkm.resources(progress=False):
        sample = prepare(sources[0][:1])
    say(f"Each input is {_ITEMS[len(sample.shape) - 1].format(*sample.shape)}.")
    tiling = Tiling(len(sources[0]), len(sources[-1]), kernel.tile_size(sample), symmetric=other is None)
    inputs = [OnDemand(prepare, source) for source in sources]
    work = TileWork(inputs[0], inputs[-1], tiling, kinds)
    shape = (len(kinds), tiling.rows, tiling.columns)[len(kinds) == 1 :]

    with matrix_file(output, shape, numbers) as file:
        job: dict[str, Any] = {
            "dtype": dtype,
            "--get": ",".join(kinds),
            "network": sha256(kernel.network.to_json().encode()).hexdigest(),
            "set of inputs": fingerprint(sources, paths, sample.shape),
            "version of hkm": hkm.__version__,
            "tile size, which follows --device and a device's --memory": tiling.side,
        }
        file.begin(job, restart=restart)
        if file.done:
            say(f"Going on from tile {file.done:,} of {len(tiling):,}.")
        left = range(file.done, len(tiling))
        for block in map_tiles(work, left, label="Kernel", tile_bytes=sample.scratch_bytes, portable=True):
            for piece in tiling.pieces(file.done, block):
                file.write(*piece)
            file.count_tile()
        if fingerprint(sources, paths, sample.shape) != job["set of inputs"]:
            file.disown()
            raise InputError("The inputs changed while their kernel was computed. Run again, with --restart.")
    say(f"Wrote {' and '.join(kinds)} to {output}: {' x '.join(map(str, shape))}, {dtype}.")


def _network(name: str) -> "Network":
    from hkm.layers import Network, myrtle

    if (preset := name.lower().replace("-", "").replace("_", "")) in _PRESETS:
        return myrtle(_PRESETS[preset])
    if not (path := Path(name).expanduser()).exists():
        raise InputError(
            f"--network takes {', '.join(_PRESETS)} or a JSON file, and {name} is neither.{suggest(name, _PRESETS)}"
        )
    try:
        return Network.from_json(path.read_bytes())  # type: ignore[arg-type]  # json takes bytes too
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _shape(text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.strip("()[] ").replace("x", ",").split(",")))
    except ValueError:
        raise InputError(f"--input-shape takes sizes such as 28,28,1; got {text!r}.") from None
