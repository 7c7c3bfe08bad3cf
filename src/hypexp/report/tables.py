"""A table, and how to write it as text, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hypexp.analysis.statistics import Difference, Estimate
from hypexp.text import MISSING, printable, setting_name


@dataclass(frozen=True)
class Judged:
    difference: Difference
    verdict: str


Cell = str | float | Estimate | Difference | Judged | None

LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # After a row's \\, LaTeX would read [ and * as that command's options.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "−": "$-$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "ε": r"$\varepsilon$",
    "–": "--",
    "†": r"\dag{}",
    "…": r"\dots{}",
}

LATEX_TABLE = r"""%% Needs \usepackage{booktabs,graphicx}
\begin{table}
\centering
\caption{%(caption)s}
\label{tab:%(label)s}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{%(alignment)s}
\toprule
%(headings)s\midrule
%(rows)s\bottomrule
\end{tabular}}
\par\smallskip{\footnotesize\raggedright %(notes)s\par}
\end{table}
"""


@dataclass(frozen=True)
class Column:
    key: str  # for CSV
    heading: str  # for readers
    numeric: bool = False
    digits: int | None = None  # after the point; None means three significant ones
    aside: bool = False  # it holds published figures for the column before it


def setting_column(key: str) -> Column:
    return Column(setting_name(key), setting_name(key).removeprefix("model."))


@dataclass
class Table:
    name: str
    title: str
    columns: list[Column]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    # Notes that the page gives once for a section, but that must follow a table into a paper.
    provenance: list[str] = field(default_factory=list)
    detail: bool = False  # left out of the terminal, and folded on the page

    def add_column(self, column: Column, cells: Sequence[Cell]) -> None:
        self.columns.append(column)
        for row, cell in zip(self.rows, cells, strict=True):
            row.append(cell)

    @property
    def blocks(self) -> bool:
        """Whether the rows come in runs that share their first cell, which a rule can set off."""
        return 1 < len({row[0] for row in self.rows}) < len(self.rows)

    @property
    def headings(self) -> list[str]:
        return [printable(column.heading) for column in self.columns]

    @property
    def text_notes(self) -> list[str]:
        return [printable(note) for note in self.notes]

    @property
    def text_rows(self) -> list[list[str]]:
        return [
            [as_text(cell, column.digits) for cell, column in zip(row, self.columns, strict=True)]
            for row in self.rows
        ]


def as_text(cell: Cell, digits: int | None) -> str:
    match cell:
        case None:
            return MISSING
        case str():
            return printable(cell)
        case Estimate(mean, deviation):  # Where nothing varied, "± 0.00" would read as certainty.
            return _number(mean, digits) + (f" ± {_number(deviation, digits)}" if deviation else "")
        case Difference(value, interval):
            ends = f" [{', '.join(end_as_text(end, digits) for end in interval)}]" if interval else ""
            return _number(value, digits, "+z") + ends
        case Judged(difference, verdict):
            return f"{as_text(difference, digits)} {verdict}"
    return _number(cell, digits)


def end_as_text(end: float, digits: int | None) -> str:
    """Format an end of an interval. Its sign decides the verdict, and so stays even if it rounds to zero."""
    return _number(end, digits, "+" if end else "+z")


def _number(value: float, digits: int | None, sign: str = "z") -> str:
    text = f"{value:{sign}#.3g}".rstrip(".") if digits is None else f"{value:{sign}.{digits}f}"
    return re.sub("^-", "−", text)


def to_csv(table: Table) -> str:
    """Return the table unrounded, with deviations and the ends of intervals in columns of their own."""
    columns = []
    for position, column in enumerate(table.columns):
        cells = [_as_fields(row[position]) for row in table.rows]
        suffixes = dict.fromkeys(suffix for fields in cells for suffix in fields)
        for suffix in suffixes or [""]:
            values = (_none_if_nan(fields.get(suffix)) for fields in cells)
            columns.append([_inert(column.key) + suffix, *values])
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def _none_if_nan(value: str | float | None) -> str | float | None:
    return None if isinstance(value, float) and math.isnan(value) else value


def _as_fields(cell: Cell) -> dict[str, str | float | None]:
    match cell:
        case str():
            return {"": None if cell == MISSING else _inert(cell)}
        case Estimate(mean, deviation):
            return {"": mean, "_std": deviation}
        case Difference(value, interval):
            low, high = interval or (None, None)
            return {"": value, "_low": low, "_high": high}
        case Judged(difference, verdict):
            return _as_fields(difference) | {"_verdict": verdict}
    return {"": cell}


def _inert(text: str) -> str:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would otherwise run."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_latex(table: Table, subject: str, prefix: str = "") -> str:
    """Return the table as LaTeX. `subject` ends its caption, and `prefix` begins its label."""
    headings, *rows = (
        " & ".join(map(_escape, row)) + " \\\\\n" for row in [table.headings, *table.text_rows]
    )
    return LATEX_TABLE % {
        "caption": _escape(printable(f"{table.title}. {subject}.")),
        "label": f"{prefix}_{table.name}".lstrip("_"),
        "alignment": "".join("r" if column.numeric else "l" for column in table.columns),
        "headings": headings,
        "rows": "".join(rows),
        "notes": _escape(printable(" ".join([*table.notes, *table.provenance]))),
    }


def _escape(text: str) -> str:
    # Two hyphens would fuse into a dash.
    return "-{}".join(piece.translate(str.maketrans(LATEX)) for piece in re.split(r"-(?=-)", text))
