"""The one way to report a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches
from math import isfinite
from numbers import Integral, Real


class InputError(ValueError):
    """An argument or a file that hkm cannot use. The message names the cause and a way forward.

    It is a ValueError. The command line prints it as one line, and exits with status 2.

    Examples
    --------
    >>> import hkm
    >>> try:
    ...     hkm.KNNDensity(k=0).fit([[1.0], [2.0]])
    ... except hkm.InputError as error:
    ...     print(error)
    k must be a whole number of at least 1; got 0.
    """

    def __str__(self) -> str:
        """A message holds names from the data, and a traceback prints it as it is."""
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: object) -> str:
    """One line in which users' text cannot steer the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in str(text))


def suggest(word: object, known: Iterable[object]) -> str:
    """Return " Did you mean 'x'?" for the near matches of `word`, or "" when there are none."""
    spelling = {str(name).casefold(): str(name) for name in known}
    near = get_close_matches(str(word).casefold(), spelling, n=3)
    return f" Did you mean {' or '.join(repr(spelling[name]) for name in near)}?" if near else ""


def check_choice(name: str, given: object, choices: Iterable[str]) -> str:
    """Return `given` if it is one of `choices`."""
    choices = tuple(choices)
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {given!r}.")
    return given


def check_count(name: str, given: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `given` as an int if it is a whole number within the bounds."""
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {given!r}.")
    if most is not None and int(given) > most:
        raise InputError(f"{name} can be at most {most:,}; got {int(given):,}.")
    return int(given)


def check_number(name: str, given: object, *, least: float | None = None, above: float | None = None) -> float:
    """Return `given` as a float if it is finite and within the bounds."""
    if isinstance(given, bool) or not isinstance(given, Real) or not isfinite(given):
        raise InputError(f"{name} must be a finite number; got {given!r}.")
    if least is not None and float(given) < least:
        raise InputError(f"{name} must be at least {least:g}; got {given!r}.")
    if above is not None and float(given) <= above:
        raise InputError(f"{name} must be above {above:g}; got {given!r}.")
    return float(given)
