"""The steps that `fit` and `audit` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hkm
from hkm.cli.inputs import Reader, need_labels
from hkm.cli.terminal import say

if TYPE_CHECKING:
    from hkm.io.data import Data


def read_labelled(read: Reader, paths: Sequence[Path], leave_out_by: str | None, **how: Any) -> "Data":
    if leave_out_by is not None:
        from hkm.cli.groups import read_grouped

        return read_grouped(read, paths, leave_out_by, **how)
    data = read(paths, **how)
    need_labels(data, paths)
    return data


def read_outlines(folder: Path, train: "Data") -> Any:
    from hkm.io.image.masks import read_masks

    masks, note = read_masks(folder, train)
    say(note)
    return masks


def fitted(train: "Data", like: Any = None, order: Any = None, masks: Any = None, **parameters: Any) -> Any:
    """A model that remembers how its files were read and, if it keeps examples, what they are called."""
    from hkm.io.data import item_names

    estimator = hkm.HKMClassifier if train.reading.classify else hkm.HKMRegressor
    model = estimator(kind=train.kind, **parameters)
    model.fit(train.X, train.y, groups=train.groups, order=order, like=like, masks=masks)
    model.reading_ = train.reading
    model.example_names_ = item_names(train) if model.keep_examples else None
    return model
