"""Column names, matched as people type them."""

import unicodedata
from collections.abc import Sequence

from hkm.runtime.errors import InputError, suggest


def tidy(text: str) -> str:
    """`text` with composed accents, single plain spaces inside and none around."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def name_key(name: object) -> str:
    """What is left of a name once letter case and stray spaces are set aside."""
    return tidy(str(name)).casefold()


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The position in `names` of each wanted name: the same spelling, or else the only spare one with its key."""
    exact = {name: position for position, name in reversed(list(enumerate(names)))}
    taken = set(wanted)
    loose: dict[str, int | None] = {}
    for position, name in enumerate(names):
        if name not in taken:
            key = name_key(name)
            loose[key] = None if key in loose else position
    return [exact.get(name, loose.get(name_key(name))) for name in wanted]


def find_columns(wanted: Sequence[str], names: Sequence[str], where: str) -> list[int]:
    """Like `match_names`, but a name that `where` lacks is an error that lists the near matches."""
    positions = match_names(wanted, names)
    if lacking := [name for name, position in zip(wanted, positions) if position is None]:
        spare = [name for name in names if name not in wanted]
        hint = suggest(lacking[0], spare) or f" Its columns are {listed(names, most=20)}."
        others = f" It also lacks {listed(lacking[1:])}." if lacking[1:] else ""
        raise InputError(f"{where} has no column {lacking[0]!r}.{hint}{others}")
    return [position for position in positions if position is not None]


def listed(names: Sequence[object], *, most: int = 8) -> str:
    """The first few names, quoted, and a count of the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + rest
