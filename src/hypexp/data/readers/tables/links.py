"""A table of child, parent rows, for a hierarchy or a taxonomy."""

from dataclasses import replace

from hypexp.checks import require
from hypexp.config.table import LinkSettings
from hypexp.console import log
from hypexp.data.readers.tables.cells import naming
from hypexp.data.readers.tables.columns import ColumnChoice, LabelTable, listed, read_table
from hypexp.errors import UserError

CHILD_HEADING = r"(child|hyponym|narrower|subclass|node)(id|name|code)?|id|name|code"
PARENT_HEADING = r"(parent|hypernym|broader|superclass|ancestor)(id|name|code|node)?"


def read_links(settings: LinkSettings) -> list[tuple[str, str]]:
    """Return the (child, parent) pairs, in the table's order."""
    file, child, parent = settings.table(), settings.child, settings.parent
    columns = {
        "child": ColumnChoice(child, (CHILD_HEADING,)),
        "parent": ColumnChoice(parent, (PARENT_HEADING,)),
    }
    table = read_table(file, columns)
    if file.header is None and table.headings.empty and _is_numbering(table, {child, parent}):
        log(
            f"In {file.path}, {listed(table.rows.iloc[0])} is taken for the header, as pandas writes one. "
            f"If it is a link, add {file.prefix}header=false."
        )
        table = read_table(replace(file, header=True), columns)
    with naming(file.path):
        if not child:
            _require_parents_among_children(table, file.prefix)
        links = _links(table)
    children, parents = map(set, zip(*links, strict=True))
    if len(parents - children) > 2 * len(children - parents):
        headless = f" {file.prefix}header=false" if table.headings.empty else ""
        log(
            f"In {file.path}, roots far outnumber leaves. If it lists parents first, add {file.prefix}child="
            f"{parent or table.places['parent']} {file.prefix}parent={child or table.places['child']}"
            f"{headless}."
        )
    return links


def _is_numbering(table: LabelTable, chosen: set[str | None]) -> bool:
    """Tell whether the first row is 0, 1, … and the chosen columns could be meant as its headings."""
    first = [cell for cell in table.rows.iloc[0] if cell]
    return first == [*map(str, range(len(first)))] and chosen <= {*first}


def _require_parents_among_children(table: LabelTable, prefix: str) -> None:
    """Refuse a child column that the parents do not refer to, as under category_id, name and parent_id."""
    others = table.headings.index.difference(list(table.places.values()))
    if others.empty:
        return
    parents = table["parent"]
    names = set(parents) - {""}

    def parents_in(place: int) -> int:
        return len(names.intersection(table.rows[place][table.rows[place] != parents]))

    child, parent = table.places["child"], table.places["parent"]
    best = max([child, *others], key=parents_in)
    require(
        best == child,
        f"the child could be {listed(table.headings[[best, child]], positions=True)}: the parents are among "
        f"the first. Add {prefix}child={best} {prefix}parent={parent}, or choose the other.",
    )


def _links(table: LabelTable) -> list[tuple[str, str]]:
    """Return the links. A row with no parent, or from a node to itself as in gensim, only declares it."""
    rows = list(zip(table.rows.index, table["child"].tolist(), table["parent"].tolist(), strict=True))
    links = [(child, parent) for _, child, parent in rows if child and parent and child != parent]
    linked = {name for link in links for name in link}
    for row, child, parent in rows:
        if parent and not child:
            raise UserError(
                f"row {row} has the parent {parent!r} but no child. Fill it in, or remove the row."
            )
        if child and child not in linked:
            raise UserError(f"row {row}: {child!r} has no parent and no child. Link it, or remove the row.")
    require(bool(links), "it has no links. Give it a child, parent row for each.")
    return links
