"""The recipe for images: choose a size, a symmetry, a pooling and patches; draw a network; fit a head."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.gain import gain_choice, gains_help
from hkm.auto.head import GAMMAS, LINEAR, PROBE_ROWS, Head, sample_rows
from hkm.auto.head_copies import copy_count, fit_head_with_copies, with_copies
from hkm.auto.head_room import check_head_room, head_columns
from hkm.auto.image.crops import crop_text, with_crops
from hkm.auto.image.design import design, patch_sizes
from hkm.auto.image.extras import ExtrasTrial, detailed, features_of, trial_rows
from hkm.auto.image.gain import without_gain
from hkm.auto.image.intake import ImageIntake, fit_intake, fit_intakes
from hkm.auto.image.learning import judged_without, learn_network, teaching_rows
from hkm.auto.image.search import GRIDS, ImageSearch, Size
from hkm.auto.image.views import ImageViews
from hkm.auto.network_model import column_shares
from hkm.auto.recipe import Settings
from hkm.data.bands import MAX_BANDS
from hkm.data.images import Images
from hkm.features.fitting import fit_network
from hkm.features.orbits import turns_axes
from hkm.features.plan import Plan, plan
from hkm.layers import Group, Network, PatchNorm
from hkm.layers.base import DEFAULT_WIDTH
from hkm.layers.groups import as_group
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import stack_tiles

LEAST_SIDE, USUAL_SIDE, MOST_SIDE = 16, 64, 128
MOST_BANDS = 16
_MANY = 2500  # examples, past which the work on each grows as the root of their number, since the head's grows faster
_LEAST_SHARE = 0.7  # of its columns, to which a network is narrowed to make room for copies
_DEEPER_GROWTH = 1.5  # of the work, which pays for a second block of two layers


@dataclass(frozen=True)
class Effort:
    work: float  # multiply-adds per image
    columns: int  # features, while all the training set's fit in `cells` bytes
    cells: float
    least_columns: int  # however many the examples, if the memory budget allows
    probe_rows: int
    probe_width: int
    depth: int  # blocks of two layers; with none, sizes, patches and heads are not weighed either
    most_growth: float = 1.0  # of the work, with many examples


_EFFORTS = {
    "low": Effort(work=2.4e7, columns=7000, cells=5e7, least_columns=4096, probe_rows=300, probe_width=32, depth=0),
    "medium": Effort(
        work=1.5e8,
        columns=48_000,
        cells=2e8,
        least_columns=16_500,
        probe_rows=PROBE_ROWS,
        probe_width=64,
        depth=1,
        most_growth=2.0,
    ),
    # Its search is that of medium effort. Its own network is used only where a trial shows a gain.
    "high": Effort(
        work=7e8, columns=64_000, cells=3e8, least_columns=36_000, probe_rows=PROBE_ROWS, probe_width=64, depth=2
    ),
}


class Design(NamedTuple):
    """Everything that is settled before the head. `drawn` is what `network` was before it learned, if it did."""

    intake: ImageIntake
    network: Network
    choices: dict[str, str]
    symmetry_scores: dict[str, float]
    least_crop: float | None = None
    drawn: Network | None = None


@stored
@dataclass(frozen=True)
class ImageModel(ImageViews):
    intake: ImageIntake
    network: Network
    head: Head
    choices: dict[str, str]
    symmetry_scores: dict[str, float]
    integers: bool = True
    least_crop: float | None = None
    drawn: Network | None = None

    def compute(self, items: np.ndarray) -> np.ndarray:
        return self._plan(items).reshape(len(items), -1)

    @cached_property
    def _plan(self) -> Plan:
        return plan(self.network, self.intake.shape, self.integers)


def fit_images(X: Any, task: Task, settings: Settings) -> ImageModel:
    images, effort, rng = Images(X), _EFFORTS[settings.effort], generator(settings.seed)
    gammas = GAMMAS if effort.depth else (0.2,)
    if settings.like is not None:
        chosen = _reused(settings.like, images, task, settings.seed, rng)
        gammas = (settings.like.head.gamma,)
    else:
        chosen = _choose(images, task, settings, effort, rng)
    gammas = gammas if settings.keep_examples else LINEAR
    intake, network, choices, scores, least_crop, drawn = chosen
    inputs = intake(images, training=settings.like is None)
    network = fit_network(network, inputs, DEFAULT_WIDTH, rng, integers=True)
    shares, choices = column_shares(network, intake.shape), dict(choices)
    choices.pop("crops", None)
    if least_crop is not None and (copies := copy_count(task, len(shares))):
        inputs = with_crops(inputs, detailed(intake, images, least_crop), least_crop, copies, settings.seed)
        choices["crops"] = crop_text(least_crop, copies)
    head = fit_head_with_copies(features_of(network, inputs), task, settings.seed, shares=shares, gammas=gammas)
    choices.pop("learning", None)
    if drawn is not None:
        head = judged_without(head, task, teachers := teaching_rows(task, settings.seed))
        choices["learning"] = f"second layers, from {len(teachers):,} images, which take no part in the estimate"
    return ImageModel(intake, network, head, {**choices, "head": str(head)}, scores, least_crop=least_crop, drawn=drawn)


def _reused(like: ImageModel, images: Images, task: Task, seed: int, rng: np.random.Generator) -> Design:
    """What was learned is learned anew, since its teachers may be among the new examples and would be flattered."""
    network = like.network if like.drawn is None else like.drawn
    chosen = Design(like.intake, network, like.choices, {}, like.least_crop)
    if like.drawn is None or not len(teachers := teaching_rows(task, seed)):
        return chosen
    return chosen._replace(network=learn_network(network, like.intake(images), task, teachers, rng), drawn=network)


def _choose(images: Images, task: Task, settings: Settings, effort: Effort, rng: np.random.Generator) -> Design:
    given, symmetry = settings.network, settings.symmetry
    if given is not None and symmetry != "auto":
        given = replace(given, group=symmetry, spread=given.spread and symmetry is not None)
    symmetry = symmetry if given is None else given.group
    usual_effort = _EFFORTS["medium"] if settings.effort == "high" else effort
    work, columns, _ = _allowance(usual_effort, task, 0, settings)
    if given is None:
        check_head_room(task, columns)
    side = settings.resolution and (min(settings.resolution, MOST_SIDE) if given is None else settings.resolution)
    sizes = _sizes(images, symmetry, MOST_SIDE if work > 4e8 and given is None else USUAL_SIDE, side)
    rows = sample_rows(task, effort.probe_rows, settings.seed)
    if given is not None:
        check_head_room(task, 0)  # its width is known once it is fitted
        intake = fit_intake(images, rows, sizes[0], MAX_BANDS, settings.gain)
        choices = {"resolution": _text(sizes[0]), **gain_choice(intake.gain, settings.gain), "network": "as given"}
        return Design(intake, given, choices, {})

    coarse = sizes[-1]
    sizes = sizes if effort.depth else sizes[:1]
    intakes = fit_intakes(images, rows, max(sizes), MOST_BANDS)
    intake = intakes["ignore" if settings.gain == "ignore" else "keep"]
    probe_bytes = 4 * (prod(intake.shape) + 16 * effort.probe_width * sum(grid**2 for grid in GRIDS))
    rows = sample_rows(task, min(len(rows), max(2, current().memory // (3 * probe_bytes))), settings.seed)
    inputs = intake(images, training=True)
    sample = stack_tiles(lambda span: inputs[rows[span]], (len(rows), *intake.shape), 8, label="Reading images")
    levelled, gains = without_gain(intakes, sample) if settings.gain == "auto" else (sample, None)
    search = ImageSearch(levelled, task[rows], effort.probe_width, rng)
    with stage("Choosing settings", 2) as advance:
        symmetry, grid = search.symmetry_and_grid(coarse, symmetry)
        if gains is not None and gains_help(search.chosen_gram, gains, search.task):
            search.images = sample
        elif gains is not None:
            intake = intakes["ignore"]
        advance(1)
        usual = sizes[0], patch_sizes((*sizes[0], intake.shape[2]), grid)[0]
        size, patch = search.size_and_patch(sizes, symmetry, grid) if effort.depth else usual
    intake = replace(intake, size=size)

    def network_for(effort: Effort, copies: int = 0) -> Network:
        work, columns, depth = _allowance(effort, task, copies, settings)
        return design(intake.shape, symmetry, grid, patch, work, columns, depth=depth, spread=symmetry is not None)

    network, least_crop, drawn, extras = network_for(usual_effort), None, None, {}
    if settings.effort == "high":
        rows = sample_rows(task, min(len(rows), trial_rows(intake, effort.columns, current().memory)), settings.seed)
        trial = ExtrasTrial(images, intake, task, rows, settings.seed, rng)
        with stage("Trying crops and depth", 2) as advance:
            copies = copy_count(task, int(_LEAST_SHARE * head_columns(task, effort.least_columns)))
            copies = copies if settings.backbone is None else 0  # that head is another, and sees no copies
            least_crop = trial.least_crop(network_for(_EFFORTS["low"]), grid, advance) if copies else None
            copies = 0 if least_crop is None else copies
            network, deeper = trial.better(network_for(usual_effort, copies), network_for(effort, copies))
        extras["depth"] = "more blocks of two layers" if deeper else "as at medium effort, since more gained nothing"
        if settings.backbone is None and (learned := trial.learned(network)) is not None:
            drawn, network = network, learned
    choices = {
        "resolution": _text(size),
        **gain_choice(intake.gain, settings.gain),
        "patches": _patches(network),
        "pooling": f"{grid}x{grid} grid" if grid > 1 else "global",
        **extras,
    }
    if intake.shape[2] < len(intake.offset):
        choices["bands"] = f"{intake.shape[2]} principal components of {len(intake.offset)}"
    return Design(intake, network, choices, search.symmetry_scores, least_crop, drawn)


def _allowance(effort: Effort, task: Task, copies: int, settings: Settings) -> tuple[float, float, int]:
    """The work for each image, the columns and the depth of a network, whose head sees so many copies of each."""
    growth = float(np.clip(sqrt(len(task) / _MANY), 1, effort.most_growth))
    work = growth * effort.work * float(np.clip(sqrt(1000 / len(task)), 1, 3))
    rows = with_copies(task, copies)
    wanted = float(np.clip(effort.cells / len(rows), effort.least_columns, effort.columns))
    columns = head_columns(rows, wanted, linear=not settings.keep_examples)
    return work, columns, effort.depth + (effort.depth == 1 and growth >= _DEEPER_GROWTH)


def _sizes(images: Images, symmetry: str | Group | None, usual: int, asked: int | None) -> list[Size]:
    """The sizes worth trying: the usual one first, the coarsest last. A side that is `asked` for is the only one."""
    height, width = (int(side) for side in np.median(images.sizes[:, :2], axis=0))
    group = None if symmetry in ("auto", None) else as_group(symmetry)
    if group is not None and not group.name:  # it acts on exactly these pixels
        return [(height, width)]
    turns = group is not None and any(_needs_square(Group(factor)) for factor in group.factors)
    side = sqrt(height * width)
    if turns or (symmetry == "auto" and max(height, width) <= 1.55 * min(height, width)):
        height = width = round(side)
    if group is not None and "shifts" in group.factors:
        raise InputError(
            "For images, get invariance to shifts from a network with padding='circular' and GlobalPool, "
            "passed as network=."
        )

    def scaled(target: float) -> Size:
        return max(1, round(height * target / side)), max(1, round(width * target / side))

    if asked is not None:
        return [scaled(asked)]
    if side <= USUAL_SIDE * 1.25:
        native = (height, width) if side >= LEAST_SIDE else scaled(side * -(-LEAST_SIDE // side))
        return [native, scaled(side / 2)] if side > 48 else [native]
    sides = sorted((USUAL_SIDE, min(side, MOST_SIDE)), reverse=usual > USUAL_SIDE)
    return [scaled(each) for each in (*sides, USUAL_SIDE / 2)]


def _needs_square(factor: Group) -> bool:
    if factor.name in ("negate", "shifts", "reverse"):
        return False
    return not factor.exact or turns_axes(factor, 2)


def _patches(network: Network) -> str:
    blocks = network[0].branches  # type: ignore[attr-defined]
    sizes = {next(layer.size for layer in block if isinstance(layer, PatchNorm)) for block in blocks}
    return " and ".join(f"{size}x{size}" for size in sorted(sizes)) + f", in {len(blocks)} blocks"


def _text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
