"""A page from one of the templates."""

import os
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hkm.report.figures import choice_title, number_text
from hkm.runtime.atomic import replacing


def write_html(template: str, contents: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["f"] = lambda value, form: "-" if value is None else format(value, form)
    environment.filters["number_text"] = number_text
    environment.filters["choice_title"] = choice_title
    page = environment.get_template(template).render(contents)
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")
