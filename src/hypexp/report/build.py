"""Writes a report's tables, figures and page, and prints it to the terminal."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hypexp.analysis.analyse import analyse
from hypexp.config.report import ReportConfig
from hypexp.console import console, log, print_table
from hypexp.files import write_text
from hypexp.forking import side_by_side
from hypexp.report.contents import OVERVIEW, Chapter, Report, compose
from hypexp.report.figures.forest import forest_text
from hypexp.report.gallery import Picture
from hypexp.report.page import render_page
from hypexp.report.sentences import footnotes, interval_note
from hypexp.report.tables import Table, to_csv, to_latex

COLUMN_GAP = 3
PAGE = "report.html"


def build_report(runs: Sequence[Path], folder: Path, quiet: bool = False) -> Path:
    """Report on `runs` with the usual settings, and return the page. `quiet` prints nothing."""
    report = compose(analyse(ReportConfig(runs=[str(run) for run in runs])))
    if not quiet:
        print_report(report)
    return write_report(report, folder)


def with_geodesics(report: Report) -> Report:
    """Add a picture of the clipped ball, if any model works in one."""
    if not report.clipped:
        return report
    from hypexp.report.figures.geodesics import draw_geodesics  # The only figure here that needs torch.

    caption = (
        "A geodesic and a triangle inside the clip radius, with c = 1, beside their Euclidean counterparts. "
        "This picture does not depend on the runs."
    )
    picture = Picture("geodesics", caption, draw_geodesics)
    chapter = Chapter("clipped_ball", "The clipped ball is still hyperbolic", pictures=[picture])
    return replace(report, chapters=[*report.chapters, chapter])


def write_report(report: Report, folder: Path) -> Path:
    """Write the report into the folder, and return the path of its page."""
    tables = folder / "tables"
    tables.mkdir(parents=True, exist_ok=True)
    write_text(tables / "runs.csv", to_csv(report.runs))
    if report.left_out:
        write_text(tables / "left_out.csv", to_csv(report.left_out))
    places: dict[Picture, Path] = {}
    for chapter in report.chapters:
        for table in filter(None, [chapter.opening, *chapter.tables]):
            stem = f"{chapter.name}_{table.name}"
            write_text(tables / f"{stem}.csv", to_csv(table))
            write_text(tables / f"{stem}.tex", to_latex(table, chapter.caption, chapter.name))
        for picture in filter(None, [chapter.forest, *chapter.pictures]):
            name = f"{chapter.name}_{picture.name}"
            # Two of a user's names can differ only in characters that a file's name leaves out.
            if any(place.name == name for place in places.values()):
                name += f"_{len(places)}"
            places[picture] = folder / "figures" / name
    saved = side_by_side([partial(picture.save, place) for picture, place in places.items()])
    drawn = dict(zip(places, saved, strict=True))
    write_text(folder / PAGE, render_page(report, drawn))
    return folder / PAGE


def print_overview(report: Report) -> None:
    """Print the table that sets several comparisons side by side, if there is one."""
    for chapter in report.chapters:
        if chapter.name == OVERVIEW and chapter.opening:
            _print(chapter.opening)
            log("")


def print_findings(report: Report) -> None:
    chapters = [chapter for chapter in report.chapters if chapter.tables]
    print_overview(report)
    for chapter in chapters:
        _print_findings(chapter, titled=len(chapters) > 1)


def print_report(report: Report) -> None:
    chapters = [chapter for chapter in report.chapters if chapter.tables]
    print_findings(report)
    log(report.summary)
    for chapter in chapters:
        log(f"\n{chapter.title}")
        for note in chapter.notes:
            log(note)
        for table in chapter.tables:
            # For a comparison, the sentences and the plot above have given every difference.
            already_shown = table.name == "differences" and chapter.methods
            if not (table.detail or already_shown):
                _print(table)
        if chapter.methods:
            log(f"\nMethods\n{chapter.methods}")
    if report.left_out:
        log(f"\n{report.left_out.title}")
        for run, overrides, status, cause in report.left_out.text_rows:
            log(f"  {run}  {status}  {overrides}  {cause}".rstrip())


def _print_findings(chapter: Chapter, titled: bool) -> None:
    for paragraph in [chapter.title, *chapter.findings] if titled else chapter.findings:
        log(f"{paragraph}\n")
    if chapter.command:
        log(f"  {chapter.command}")
    if table := chapter.opening:
        print_table("", table.headings, table.text_rows)
    if chapter.forest and chapter.comparison:
        plot = forest_text(chapter.comparison, console.width)
        log("\n".join([*plot, interval_note(chapter.comparison), *footnotes(chapter.comparison), ""]))
    for paragraph in (*chapter.curvature, *chapter.caveats):
        log(f"{paragraph}\n")


def _print(table: Table) -> None:
    log(f"\n{table.title}")
    labels = next((n for n, column in enumerate(table.columns) if column.numeric), len(table.columns))
    lines = [table.headings, *table.text_rows]
    for piece in _pieces_that_fit(table, labels):
        headings, *rows = ([line[position] for position in piece] for line in lines)
        print_table("", headings, rows, labels)
    log(" ".join([*table.text_notes, *table.provenance[:1]]))


def _pieces_that_fit(table: Table, labels: int) -> list[list[int]]:
    """Split a table's columns into pieces that fit the terminal. Each piece repeats the label columns."""
    columns = zip(table.headings, *table.text_rows, strict=True)
    widths = [COLUMN_GAP + max(map(len, cells)) for cells in columns]
    asides = {position for position, column in enumerate(table.columns) if column.aside}
    pieces = [list(range(labels))]
    for position in sorted(set(range(labels, len(widths))) - asides):
        # A published figure stays beside ours.
        together = [position, position + 1] if position + 1 in asides else [position]
        width = sum(widths[each] for each in pieces[-1] + together)
        if len(pieces[-1]) > labels and width >= console.width:
            pieces.append(list(range(labels)))
        pieces[-1] += together
    return pieces
