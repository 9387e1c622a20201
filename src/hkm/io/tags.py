"""Several tags for each example, from a column for each tag or from cells such as "rust;dent"."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from hkm.data.names import listed, match_names, name_key, tidy
from hkm.io.data import Request
from hkm.runtime.errors import InputError

MOST_TAGS = 1000  # more are rather names or free text
_YES = frozenset({"1", "1.0", "1,0", "true", "yes", "y", "t", "x"})
_NO = frozenset({"0", "0.0", "0,0", "false", "no", "n", "f"})
_NO_TAG = frozenset({"", "-", "none"})
_UNKNOWN = frozenset({"na", "n/a", "#n/a", "nan", "null", "?"})


def settled_tags(cells: np.ndarray, request: Request) -> np.ndarray:
    """The indicator matrix (n, tags) for labels (n,) or (n, columns). Its columns are `request.reading.tags`."""
    text = np.array([[tidy(str(cell)) for cell in row] for row in cells.reshape(len(cells), -1).tolist()], object)
    known, targets = request.reading.tags if request.fitted else (), request.reading.targets
    if text.shape[1] == 1:
        names, present = _from_lists(text[:, 0].tolist(), bool(known), request)
    else:
        by_place = known if known and len(known) == text.shape[1] else tuple(map(str, range(text.shape[1])))
        names = list(targets if len(targets) == text.shape[1] else by_place)
        present = np.column_stack([_from_marks(column.tolist(), name) for column, name in zip(text.T, names)])
    request.settle(classify=True)
    if not known:
        request.reading = replace(request.reading, tags=tuple(names))
        request.notes.append(f"Found {len(names):,} tags: {listed(names)}.")
        return present.astype(np.int64)
    places = match_names(known, names)
    if None in places and text.shape[1] > 1:
        raise InputError(f"The model has the tags {listed(known)}, but the labels are for {listed(names)}.")
    if new := [name for place, name in enumerate(names) if place not in places]:
        request.notes.append(f"Left out the tags {listed(new)}, which the model does not have.")
    return np.column_stack([present[:, at] if at is not None else np.zeros(len(text)) for at in places]).astype(
        np.int64
    )


def _from_lists(cells: list[str], fitted: bool, request: Request) -> tuple[list[str], np.ndarray]:
    """Tags stand between semicolons, bars or commas, perhaps as in Python's lists. Their letter case is no matter."""
    if unknown := [row for row, cell in enumerate(cells) if name_key(cell) in _UNKNOWN]:
        raise InputError(
            f"The tags of example {unknown[0] + 1:,} are {cells[unknown[0]]!r}. Empty the cell if it has none, or "
            "leave it out if they are unknown."
        )
    rows = [[tidy(part).strip("'\"") for part in re.split("[;|,]", cell.strip("[](){}"))] for cell in cells]
    rows = [[tag for tag in row if name_key(tag) not in _NO_TAG] for row in rows]
    spellings: dict[str, str] = {}
    for tag, _ in Counter(tag for row in rows for tag in row).most_common():
        spellings.setdefault(name_key(tag), tag)
    names = [spellings[key] for key in sorted(spellings)]
    if len(names) > MOST_TAGS:
        raise InputError(f"The labels hold {len(names):,} different tags, and the limit is {MOST_TAGS:,}.")
    if not fitted and (len(names) < 2 or set(spellings) <= _YES | _NO):
        raise InputError(
            f"--tags needs two tags or more, but the labels hold {listed(names) or 'none'}. Give a --target for each "
            "tag, or cells such as 'rust;dent'; for one class an example, leave out --tags."
        )
    if bare := sum(not row for row in rows):
        request.notes.append(f"Took {bare:,} of {len(rows):,} examples to have no tag.")
    places, present = (
        {key: place for place, key in enumerate(sorted(spellings))},
        np.zeros((len(rows), len(names)), bool),
    )
    for number, row in enumerate(rows):
        present[number, [places[name_key(tag)] for tag in row]] = True
    return names, present


def _from_marks(cells: list[str], name: str) -> np.ndarray:
    """A blank means no, unless the column says no in so many words elsewhere: then it may mean unknown."""
    marks = [name_key(cell) for cell in cells]
    allowed = _YES | (_NO if not _NO.isdisjoint(marks) else {""})
    if odd := [row for row, mark in enumerate(marks) if mark not in allowed]:
        found = f"has {cells[odd[0]]!r:.60}" if marks[odd[0]] else "is empty"
        raise InputError(
            f"The tag {name!r} must be 1 or 0, yes or no, or x or blank; but for example {odd[0] + 1:,} it {found}."
        )
    return np.array([mark in _YES for mark in marks])
