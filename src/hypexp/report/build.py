"""Run folders in; tables, figures and a page out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hypexp.analysis.comparison import interval_note
from hypexp.config.report import ReportConfig
from hypexp.console import console, log, print_table
from hypexp.files import write_text
from hypexp.report.contents import Chapter, Report, compose
from hypexp.report.figures.forest import forest_text
from hypexp.report.gallery import Picture
from hypexp.report.page import render_page
from hypexp.report.tables import Table, to_csv, to_latex

COLUMN_GAP = 3
PAGE = "report.html"


def build_report(runs: Sequence[Path], folder: Path, quiet: bool = False) -> Path:
    """Report on `runs` with the usual settings, and return the page. `quiet` prints nothing."""
    report = compose(ReportConfig(runs=[str(run) for run in runs]))
    if not quiet:
        print_report(report)
    return write_report(report, folder)


def with_geodesics(report: Report) -> Report:
    if not report.clipped:
        return report
    from hypexp.report.figures.geodesics import draw_geodesics  # The only figure here that needs torch.

    caption = (
        "A geodesic and a triangle inside the clip radius, with c = 1, beside their Euclidean counterparts: "
        "figure 4 of the clipped paper's supplement. It depends on no run."
    )
    picture = Picture("geodesics", caption, draw_geodesics)
    chapter = Chapter("clipped_ball", "The clipped ball is still hyperbolic", pictures=[picture])
    return replace(report, chapters=[*report.chapters, chapter])


def write_report(report: Report, folder: Path) -> Path:
    tables = folder / "tables"
    tables.mkdir(parents=True, exist_ok=True)
    write_text(tables / "runs.csv", to_csv(report.runs))
    if report.left_out:
        write_text(tables / "left_out.csv", to_csv(report.left_out))
    drawn: dict[Picture, Path] = {}
    for chapter in report.chapters:
        for table in chapter.tables:
            write_text(tables / f"{chapter.name}_{table.name}.csv", to_csv(table))
            write_text(
                tables / f"{chapter.name}_{table.name}.tex", to_latex(table, chapter.caption, chapter.name)
            )
        for picture in filter(None, [chapter.forest, *chapter.pictures]):
            name = f"{chapter.name}_{picture.name}"
            # Two of a user's names can differ only in characters that a file's name leaves out.
            if any(png.stem == name for png in drawn.values()):
                name += f"_{len(drawn)}"
            drawn[picture] = picture.save(folder / "figures" / name)
    write_text(folder / PAGE, render_page(report, drawn))
    return folder / PAGE


def print_report(report: Report) -> None:
    chapters = [chapter for chapter in report.chapters if chapter.tables]
    for chapter in chapters:
        _print_finding(chapter, titled=len(chapters) > 1)
    log(report.summary)
    for chapter in chapters:
        log(f"\n{chapter.title}")
        for note in chapter.notes:
            log(note)
        for table in chapter.tables:
            # The sentences and the plot above have given every difference.
            if not (table.detail or (table.name == "differences" and chapter.methods)):
                _print(table)
        if chapter.methods:
            log(f"\nMethods\n{chapter.methods}")
    if report.left_out:
        log(f"\n{report.left_out.title}")
        for run, overrides, status, cause in report.left_out.text_rows:
            log(f"  {run}  {status}  {overrides}  {cause}".rstrip())


def _print_finding(chapter: Chapter, titled: bool) -> None:
    blocks = [[chapter.title] * titled + chapter.findings]
    if chapter.forest and chapter.comparison:
        blocks.append([*forest_text(chapter.comparison, console.width), interval_note(chapter.comparison)])
    for block in filter(None, [*blocks, chapter.caveats]):
        log("\n".join(block) + "\n")


def _print(table: Table) -> None:
    log(f"\n{table.title}")
    labels = next((n for n, column in enumerate(table.columns) if column.numeric), len(table.columns))
    lines = [table.headings, *table.text_rows]
    for part in _parts_that_fit(table, labels):
        headings, *rows = ([line[position] for position in part] for line in lines)
        print_table("", headings, rows, labels)
    log(" ".join([*table.text_notes, *table.provenance[:1]]))


def _parts_that_fit(table: Table, labels: int) -> list[list[int]]:
    """A table too wide for the terminal goes on underneath with its labels, so that no cell is cut in two."""
    widths = [
        COLUMN_GAP + max(map(len, cells)) for cells in zip(table.headings, *table.text_rows, strict=True)
    ]
    parts = [list(range(labels))]
    asides = {position for position, column in enumerate(table.columns) if column.aside}
    for position in sorted(set(range(labels, len(widths))) - asides):
        pair = [position, position + 1] if position + 1 in asides else [position]
        if len(parts[-1]) > labels and sum(widths[each] for each in parts[-1] + pair) >= console.width:
            parts.append(list(range(labels)))
        parts[-1] += pair
    return parts
