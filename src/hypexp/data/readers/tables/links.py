"""A table of child, parent rows, for a hierarchy or a taxonomy."""

from collections.abc import Collection
from dataclasses import replace

from hypexp.checks import require
from hypexp.config.table import LinkSettings
from hypexp.data.readers.tables.cells import naming
from hypexp.data.readers.tables.columns import ColumnChoice, listed, typed
from hypexp.data.readers.tables.label_table import LabelTable, read_table
from hypexp.errors import UserError

_CHILD = ColumnChoice(None, (r"(child|hyponym|narrower|subclass|node)(id|name|code)?|id|name|code",))
_PARENT = ColumnChoice(None, (r"(parent|hypernym|broader|superclass|ancestor)(id|name|code|node)?",))


def read_links(settings: LinkSettings) -> list[tuple[str, str]]:
    """Return the (child, parent) pairs, in the table's order."""
    table = read_link_table(settings)
    with naming(str(settings.path)):
        links = links_in(table)
    children, parents = map(set, zip(*links, strict=True))
    is_stated = settings.child or settings.literal or _PARENT.known_in(table.headings)
    if not is_stated and len(parents - children) > 2 * len(children - parents):
        child, parent = table.places["child"], table.places["parent"]
        raise UserError(
            f"In {settings.path}, roots far outnumber leaves. If it lists parents first, add "
            f"{choosing_columns(table, settings, parent, child)}\n"
            f"If it does not, add {choosing_columns(table, settings, child, parent)}"
        )
    return links


def read_link_table(settings: LinkSettings) -> LabelTable:
    """Read the table, and find its columns of children and of parents."""
    file, child, parent = settings.table(), settings.child, settings.parent
    columns = {"child": replace(_CHILD, chosen=child), "parent": replace(_PARENT, chosen=parent)}
    table = read_table(file, columns)
    if file.header is None and table.headings.empty and _is_numbering(table, {child, parent}):
        require(
            bool(file.literal),
            f"In {file.path}, {listed(table.rows.iloc[0])} may be a header, as pandas writes one. "
            f"Add {file.prefix}header=true if it is, or {file.prefix}header=false if it is a link.",
        )
        table = read_table(replace(file, header=True), columns)
    if not child:
        with naming(file.path):
            _require_parents_among_children(table, file.prefix)
    return table


def choosing_columns(table: LabelTable, settings: LinkSettings, child: int, parent: int) -> str:
    """Return the settings that read the same table with these columns."""
    key = settings.prefix
    if table.headings.empty:
        return f"{key}.child={child} {key}.parent={parent} {key}.header=false"
    places = {"child": child, "parent": parent}
    return " ".join(
        typed(f"{key}.{role}", table.headings.get(place, place)) for role, place in places.items()
    )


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


def links_in(table: LabelTable, may_stand_alone: Collection[str] = ()) -> list[tuple[str, str]]:
    """Return the links. A row with no parent, or from a node to itself as in gensim, only declares it."""
    rows = list(zip(table.rows.index, table["child"].tolist(), table["parent"].tolist(), strict=True))
    links = [(child, parent) for _, child, parent in rows if child and parent and child != parent]
    linked = {name for link in links for name in link}
    for row, child, parent in rows:
        if parent and not child:
            raise UserError(
                f"row {row} has the parent {parent!r} but no child. Fill it in, or remove the row."
            )
        if child and child not in linked and child not in may_stand_alone:
            raise UserError(f"row {row}: {child!r} has no parent and no child. Link it, or remove the row.")
    require(bool(links), "it has no links. Give it a child, parent row for each.")
    return links
