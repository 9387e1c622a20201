"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.", show_default=False)]
DataPaths = Annotated[list[Path], Argument(metavar="DATA", help="Folders or files of data.", show_default=False)]


def dash_is_none(path: Path | None) -> Path | None:
    """As in other tools, `-o -` is standard output."""
    return None if str(path) == "-" else path


CsvOutput = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", callback=dash_is_none, help="The CSV to write. [default: standard output]"
    ),
]
Threads = Annotated[int | None, Option(metavar="N", help="Threads to use. [default: all cores]")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Budget for working arrays, such as 2GB.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or cuda:N. [default: cpu]")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers then do the work.")]
Effort = Annotated[str, Option(metavar="LEVEL", help="low, medium or high.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of text files, such as cp1252.")]

_TABLES = "Tables: "
KeepNa = Annotated[bool, Option("--keep-na", help=_TABLES + "NA and its like are text, not missing values.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help=_TABLES + "the decimal mark, . or , where it is unclear.")]
DayFirst = Annotated[
    bool | None,
    Option("--day-first/--month-first", help=_TABLES + "how to read dates such as 01/02/2024.", show_default=False),
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help=_TABLES + "whether a row names the columns.", show_default=False),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help=_TABLES + "the sheet of a workbook.")]

Backbone = Annotated[
    str | None, Option(metavar="NAME", help="A pretrained network: its Hugging Face name, or a folder.")
]
Kind = Annotated[str, Option("--kind", metavar="KIND", help="image, series or table.")]
Classify = Annotated[
    bool | None, Option("--classify/--regress", help="Predict classes, or numbers.", show_default=False)
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of every random choice.")]
LeaveOutBy = Annotated[
    str | None,
    Option(metavar="WHAT", help="What related examples share: a column, 'subfolder', or a pattern in the file name."),
]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write a report on the model as one HTML page.")]
Recall = Annotated[
    list[str] | None,
    Option(metavar="CLASS=SHARE", help="Set the threshold so as to find this share of a class, such as bad=0.9."),
]
Tags = Annotated[
    bool, Option("--tags", help="Any number of tags for each example: a --target for each, or cells such as rust;dent.")
]
Label = Annotated[str | None, Option(metavar="CLASS", help="The class, tag or target to ask about.")]
FalseAlarms = Annotated[
    float | None, Option(metavar="SHARE", help="Detectors: the share of good examples to flag. [default: 0.05]")
]
Normal = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="Detectors: a label that means good, or 'all'. [default: good, normal, ok...]"),
]
