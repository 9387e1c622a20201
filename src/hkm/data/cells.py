"""What the text of a cell may mean: a number, a date or a missing value, in the spellings that people use."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

# Among words, "None", "-" and "Na" may be labels. Among numbers and dates they can only be gaps.
MISSING_WORDS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"})
_GAP = re.compile(r"|n[./]?a\.?|[-+]?nan|nat|null|none|nil|missing|unknown|<na>|\\n|[-–—?.]+|#(n/a|[a-z/0]+[!?])", re.I)

# Any other unit may go without saying, but these change what the number is.
FACTORS = frozenset({"%", "k", "mn", "bn", "mio", "Mio", "million", "billion"})

_CURRENCY = "[$€£¥₹]"
_NUMBERS = {
    decimal: re.compile(
        rf"(?P<sign>[-+(]?)(?:(?P<currency>{_CURRENCY}) ?)?(?P<minus>-?)"
        rf"(?P<digits>(?:(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        rf"(?:e[-+]?\d+)?|inf(?:inity)?)"
        rf"(?P<unit> ?(?:%|{_CURRENCY})|(?: |(?<![.,])(?=°|[a-z]{{2}}))(?:°|[^\W\d])[^\s\d]{{0,7}})?(?P<tail>[-)]?)",
        re.I,
    )
    for decimal, group in (".,", ",.")
}
_NOT_PLAIN = re.compile(r"[^-+.\deE\n]", re.ASCII)

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?))?"
_TIME = rf"(?P<time>(?:t|,? ){_CLOCK})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_LAST = re.compile(rf"(?!\d\.\d+\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}", re.I)
_PLAIN_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}}){_TIME}", re.I
)
_ONLY_TIME = re.compile(_CLOCK, re.I)
_DURATION = re.compile(r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?")  # as pandas and Python write one
_LAST_SHORT_YEAR = 68  # as in POSIX, 68 is 2068 and 69 is 1969


def is_missing(cell: str) -> bool:
    return _GAP.fullmatch(cell) is not None


def could_be_label(cell: str) -> bool:
    """Whether a word that is a gap among numbers also means something by itself, as "none" does."""
    return cell.lower() in ("none", "nil", "missing", "unknown")


def is_number(cell: str) -> bool:
    return any((match := pattern.fullmatch(_ascii(cell))) and not match["unit"] for pattern in _NUMBERS.values())


def unit(cell: str) -> str:
    """What follows the number in `cell`, such as "kg" or "%"; or else the currency before it."""
    matches = (pattern.fullmatch(_ascii(cell)) for pattern in _NUMBERS.values())
    return next(((match["unit"] or match["currency"] or "").strip() for match in matches if match), "")


def is_date(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (_PLAIN_DATE, _YEAR_LAST, _ONLY_TIME))


def is_duration(cell: str) -> bool:
    return _DURATION.fullmatch(cell) is not None


def plain_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """The cells' values if all are written as programs write numbers. This is the quick, common case."""
    try:
        return None if _NOT_PLAIN.search("\n".join(cells)) else np.array(cells, np.float64)
    except ValueError:
        return None


def numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Each cell's value, or NaN. Thousands may be grouped, and a unit is dropped if it is the column's only one."""
    if decimal == "." and (plain := plain_numbers(cells)) is not None:
        return plain
    values, first = np.full(len(cells), np.nan), ""
    plainly = str.maketrans({**dict.fromkeys(".,'’ "), decimal: "."})
    for place, cell in enumerate(cells):
        match = _NUMBERS[decimal].fullmatch(_ascii(cell))
        if match and (match["sign"] == "(") == (match["tail"] == ")"):
            own = (match["unit"] or "").strip()
            first = first or own
            negative = match["sign"] == "-" or match["minus"] or match["tail"]
            if own in ("", first):
                values[place] = float(match["digits"].translate(plainly)) * (-1 if negative else 1)
    return values


def day_orders(cells: Sequence[str]) -> set[bool]:
    """The values of `day_first` that no cell rules out. Empty where no date has the year last."""
    pairs = [(int(match[1]), int(match[3])) for match in map(_YEAR_LAST.fullmatch, cells) if match]
    return {first for first in (True, False) if pairs and all(pair[first] <= 12 for pair in pairs)}


def dates(cells: Sequence[str], day_first: bool) -> np.ndarray:
    """Each cell's moment as a clock on the spot showed it, or NaT. A bare time falls on 1 January 1970."""

    def year_first(cell: str) -> str:
        if match := _YEAR_LAST.fullmatch(cell):
            day, month = (match[1], match[3]) if day_first else (match[3], match[1])
            year = int(match[4])
            if len(match[4]) == 2:
                year += 1900 if year > _LAST_SHORT_YEAR else 2000
            cell = f"{year}-{month:0>2}-{day:0>2} {(match['time'] or '').lstrip('tT, ')}" if int(month) < 13 else ""
        elif _ONLY_TIME.fullmatch(cell):
            cell = f"1970-01-01 {cell}"
        elif not _PLAIN_DATE.fullmatch(cell):
            return ""
        return re.sub(r"(?i)(:\d\d[.,\d]*(?: ?[ap]m)?) ?(z|utc|gmt|(utc|gmt)?[-+][\d:]+)$", r"\1", cell).strip()

    if not cells:
        return np.empty(0, "datetime64[us]")
    texts = pd.Series([year_first(cell) for cell in cells], dtype=object)
    moments = pd.to_datetime(texts, format="ISO8601", errors="coerce").to_numpy("datetime64[us]", copy=True)
    others = np.isnat(moments)
    moments[others] = pd.to_datetime(texts[others], format="mixed", errors="coerce").to_numpy("datetime64[us]")
    return moments


def durations(cells: Sequence[str]) -> np.ndarray:
    """Each cell's length of time, such as "30:15:00" or "1 day, 6:15:00", or NaT. A bare number has no unit."""
    texts = pd.Series([cell if ":" in cell else "" for cell in cells], dtype=object)
    return pd.to_timedelta(texts, errors="coerce").to_numpy("timedelta64[us]")


def _ascii(cell: str) -> str:
    """Full-width digits, no-break spaces and typographic minus signs in their plain forms."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
