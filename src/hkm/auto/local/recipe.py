"""A kind's own recipe, and then local readings where they lower the left-out loss or the user asks for them."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from hkm.auto.local.feature_maps import FeatureMaps
from hkm.auto.local.joining import Joined, join
from hkm.auto.local.learning import deal_folds
from hkm.auto.local.model import LocalModel
from hkm.auto.local.reading import Fitted, fit_reading, item_reader
from hkm.auto.local.search import EFFORTS, LocalSearch
from hkm.auto.recipe import Model, Recipe, Settings
from hkm.layers.groups import as_group
from hkm.machines.classification import Classification
from hkm.machines.labelling import Labelling
from hkm.machines.task import Task
from hkm.runtime.errors import InputError

_WORTH = 0.03  # the share of the loss that each reading must save, since it slows every prediction
_BACKGROUND = 0.5  # a class whose templates are this much less telling than the others' has nothing of its own to find


def fit_with_local(recipe: Recipe, X: Any, task: Task, settings: Settings, *, images: bool) -> Model:
    """`recipe` gives the global reading of `X`, which are `images` or series."""
    like = settings.like
    whole: Any = recipe(X, task, replace(settings, like=like.whole) if isinstance(like, LocalModel) else settings)
    task = replace(task, groups=whole.left_out_groups(task))
    if settings.masks is not None:
        settings = replace(settings, masks=replace(settings.masks, extents=whole.extents(X)))
    search = LocalSearch(whole, X, task, settings, images)
    if isinstance(like, LocalModel):
        return _fitted(search, {each.name: each.maps for each in like.readings}, forced=True)
    if like is not None and not search.asked:
        return whole
    group = None if whole.symmetry is None else as_group(whole.symmetry)
    # A cyclic shift would cut a thing in two. Where the recipe only guessed at that symmetry, it may be given up.
    factors = [] if group is None else [factor for factor in group.factors if factor != "shifts"]
    given_up = group is not None and len(factors) < len(group.factors) and settings.symmetry != "auto"
    if given_up or (group is not None and not (group.name and group.exact)):
        if search.asked:
            raise InputError(
                "Masks and a resolution above 128 need the local reading, which cannot be invariant under "
                f"{whole.symmetry!r}. Choose a symmetry of mirrors, quarter turns or sign."
            )
        return whole
    banks = search.promising("+".join(factors) or None)
    return _fitted(search, banks, forced=search.asked or search.for_maps) if banks else whole


def _fitted(search: LocalSearch, banks: dict[str, FeatureMaps], *, forced: bool) -> Model:
    whole, task, settings = search.whole, search.task, search.settings
    known, folds, maps = whole.left_out, deal_folds(task, settings.seed), next(iter(banks.values()))
    item, steps = item_reader(whole, search.X, maps.size), EFFORTS[settings.effort].steps
    fits = {
        name: fit_reading(name, each, item, task, folds, known.rows, settings.masks, steps, settings.seed)
        for name, each in banks.items()
    }
    judged, folds = task[known.rows], folds[known.rows]
    options = [names for count in range(forced, len(fits) + 1) for names in combinations(fits, count)]
    joins = {names: join(judged, known.scores, [fits[name].scores for name in names], folds) for names in options}
    for each in joins.values():
        judged.losses(each.scores, choice="reading")  # so that the estimate allows for this choice
    names = min(joins, key=lambda names: joins[names].losses.mean() * (1 + _WORTH * len(names)))
    if not names:
        return whole
    joined, chosen = joins[names], [fits[name] for name in names]
    shares, background = _map_shares(
        judged, chosen, folds, None if settings.masks is None else settings.masks.outlined[known.rows]
    )
    return LocalModel(
        whole,
        tuple(each.reading for each in chosen),
        joined.whole,
        joined.local,
        joined.offsets,
        shares,
        background,
        isinstance(task, Labelling),
        replace(known, scores=joined.scores),
        np.stack([each.scores for each in chosen], axis=1),
        folds.astype(np.int8),
        _described(names, maps, joined, known.scores, chosen),
    )


def _map_shares(
    task: Task, fits: list[Fitted], folds: np.ndarray, outlined: np.ndarray | None
) -> tuple[np.ndarray, int | None]:
    """Each reading's share in each output's map, by how much it tells without the global one; and the background."""
    scores = [each.scores for each in fits]
    weights = join(task, np.zeros(task.targets.shape), scores, np.zeros_like(folds)).local
    telling = np.abs(weights) * np.std(scores, axis=1) + 1e-9
    shares = (np.where(weights < 0, -1, 1) * telling / telling.sum(axis=0)).astype(np.float32)
    if not isinstance(task, Classification):
        return shares, None
    if outlined is not None and len(bare := np.flatnonzero(outlined @ task.targets == 0)) == 1:
        return shares, int(bare[0])
    least, second = np.argsort(by_class := telling.sum(axis=0))[:2]
    return shares, int(least) if by_class[least] < _BACKGROUND * by_class[second] else None


def _described(
    names: tuple[str, ...], maps: FeatureMaps, joined: Joined, whole: np.ndarray, fits: list[Fitted]
) -> dict[str, str]:
    span = maps.cell * maps.window
    where = f"{span} samples" if maps.size is None else f"{span}x{span} at {maps.size[0]}x{maps.size[1]}"
    local = np.sum([weight * each.scores for weight, each in zip(joined.local, fits)], axis=0)
    ours, theirs = (float(np.linalg.norm(part.std(axis=0))) for part in (local, joined.whole * whole))
    return {
        "local": f"{' and '.join(names)} in windows of {where}, {ours / ((ours + theirs) or 1):.0%} of the evidence"
    }
