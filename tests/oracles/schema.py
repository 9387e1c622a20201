"""The schema as a list of names, and as the tables of docs/format.md. `python tests/oracles/schema.py` writes those."""

import inspect
from pathlib import Path

from hkm.schema.areas import AREAS
from hkm.schema.binding import BINDINGS, find_binding

PAGE = Path(__file__).absolute().parents[2] / "docs/format.md"
MARK = "<!-- The rest is written from hkm/schema/areas/ by `python tests/oracles/schema.py`. -->\n"


def own_bindings():
    find_binding("")  # imports every area
    return {name: binding for name, binding in BINDINGS.items() if binding.cls.__module__.startswith("hkm.")}


def parameters(binding):
    return dict(inspect.signature(binding.cls).parameters) if binding.has_parameters else {}


def stored_names():
    """Each record's parameters and fields."""
    return {name: sorted({*parameters(binding), *binding.fields}) for name, binding in sorted(own_bindings().items())}


def row(*cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def tables():
    lines = []
    for area in AREAS:
        lines += ["", f"### {area.title}", ""]
        lines += [] if area.in_model_files else ["These are only pickled.", ""]
        lines += ["| Record and its fields | Meaning |", "|---|---|"]
        for number, record in enumerate(area.records):
            lines.append(row(f"**`{record.name}`**", record.meaning))
            told = {}
            for name, field in record.fields.items():
                first = next((other for other in area.records[:number] if other.fields.get(name) == field), None)
                if first is not None:
                    told.setdefault(first.name, []).append(f"`{name}`")
                else:
                    default = f". In files without it, `{field.default!r}`" if field.has_default else ""
                    lines.append(row(f"`{name}`", field.meaning + default))
            lines += [row(", ".join(names), f"As in `{other}`") for other, names in told.items()]
    return "\n".join(lines) + "\n"


def write_page():
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + tables(), "utf-8")


if __name__ == "__main__":
    write_page()
