"""What a column's own text may leave open: the decimal mark of 1,234, and the order of day and month in 1/2/2024."""

import re
from collections.abc import Iterable

from hkm.data.cells import day_orders
from hkm.data.column_types import Column
from hkm.runtime.errors import InputError


def shown_marks(columns: Iterable[Column]) -> set[str]:
    """The decimal marks that some column of numbers proves."""
    return {mark for column in columns if len(marks := column.decimal_marks) == 1 for mark in marks}


def is_plain(column: Column) -> bool:
    """Whether its numbers have no comma, and so read as programs write them."""
    return "," not in "".join(column.known)


def decimal_mark(column: Column, shown: set[str], separator: str | None) -> str | None:
    """The column's mark, or None if it needs none. `shown` are the table's marks, and `separator` is its file's.

    Other columns may settle 1,234, but they never turn 1.234 into a thousand: that is a plain number, or is refused.
    """
    own = column.decimal_marks
    if len(own) < 2:
        return next(iter(own), None)
    if is_plain(column):
        if separator == "," or shown == {"."} or (not shown and separator != ";"):
            return "."
    elif len(shown) == 1:
        return next(iter(shown))
    elif not shown and separator in (",", None):
        return "."
    raise unsettled_mark(column)


def unsettled_mark(column: Column) -> InputError:
    cell = next(cell for cell in column.known if re.search("[.,]", cell))
    remedy = "Give it as numbers." if column.lines is None else "Say which with --decimal . or --decimal ,"
    return InputError(f"{column.locate(cell)}, whose mark could be a decimal one or could group thousands. {remedy}")


def day_comes_first(columns: Iterable[Column], earlier: bool | None = None) -> bool | None:
    """The order in dates that end with the year: the one that they prove, or else the `earlier` one."""
    columns = list(columns)
    orders = day_orders([cell for column in columns for cell in column.known])
    if len(orders) == 1:
        return orders.pop()
    if orders and earlier is None:
        column, cell = next((column, cell) for column in columns for cell in column.known if day_orders([cell]))
        remedy = "Use pandas.to_datetime." if column.lines is None else "Say which with --day-first or --month-first."
        raise InputError(f"{column.locate(cell)}, and no date shows whether the day or the month comes first. {remedy}")
    return earlier
