"""Numbers and headings as the terminal and the report show them."""


def number_text(value: float, digits: int = 4, sign: str = "") -> str:
    """`value` with at least `digits` digits, and no exponent unless it is tiny or vast. `sign` may be "+"."""
    return format(value, f"{sign},.0f" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{sign}.{digits}g")


def choice_title(key: str) -> str:
    """The heading for a key of `choices_`. Programs rely on the keys, so these keep their spelling."""
    return "Most important" if key == "weightiest" else key[:1].upper() + key[1:]
