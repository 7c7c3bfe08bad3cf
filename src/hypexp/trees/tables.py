"""Reads the classes' lineages from a user's table, with a row for each link or a column for each rank."""

from collections import Counter
from collections.abc import Collection, Sequence

from hypexp.checks import require
from hypexp.config.taxonomy import TaxonomySettings
from hypexp.data.cache import read_once
from hypexp.data.readers.classes import loose_name
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.tables.cells import naming
from hypexp.data.readers.tables.columns import ColumnChoice, UnknownColumnsError, typed
from hypexp.data.readers.tables.label_table import LabelTable, read_table
from hypexp.data.readers.tables.links import choosing_columns, links_in, read_link_table
from hypexp.errors import UserError
from hypexp.trees.hierarchy import Hierarchy, build_hierarchy
from hypexp.trees.matching import find_classes, lineages_of, matches
from hypexp.trees.taxonomy import Lineage


@read_once
def read_lineages(settings: TaxonomySettings, classes: Sequence[str]) -> list[Lineage]:
    """Return each class's path from a root of the table's tree."""
    return _from_levels(settings, classes) if settings.levels else _from_links(settings, classes)


def _from_links(settings: TaxonomySettings, classes: Sequence[str]) -> list[Lineage]:
    table = _link_table(settings)
    with naming(str(settings.path)):
        rows = zip(table["child"].tolist(), table["parent"].tolist(), strict=True)
        own_groups = {child for child, parent in rows if child and child == parent}
        links = links_in(table, may_stand_alone=own_groups)
        children, parents = map(set, zip(*links, strict=True))
        names = sorted(children | parents | own_groups)
        named = {names[place] for places in matches(classes, names) for place in places}
        if not settings.literal:
            _refuse_misread_columns(table, settings, named, children, parents)
        hierarchy = build_hierarchy(links)
        if not settings.literal:
            _refuse_misspelt_roots(hierarchy)

    remedy = "Give each a row with its parent."
    # Where parents are children too, another column of children would break those links.
    if len(named) < len(classes) and children.isdisjoint(parents):
        column = _column_of_classes(table, classes)
        if column is not None and column not in table.places.values():
            choice = choosing_columns(table, settings, column, table.places["parent"])
            remedy = f"Its column {column} has them all, so add {choice}"
    nodes = [names[place] for place in find_classes(classes, names, str(settings.path), remedy)]
    linked = [node for node in nodes if node in hierarchy.main_parents]
    lineages = dict(zip(linked, lineages_of(linked, hierarchy), strict=True))
    return [lineages.get(node, (node, node)) for node in nodes]


def _link_table(settings: TaxonomySettings) -> LabelTable:
    try:
        return read_link_table(settings)
    except UnknownColumnsError as error:
        raise UserError(
            f"{error} If it has a column for each rank, list those instead, with the classes first: "
            "'taxonomy.levels=[COLUMN,COLUMN]'"
        ) from None


def _refuse_misread_columns(
    table: LabelTable, settings: TaxonomySettings, classes: set[str], children: set[str], parents: set[str]
) -> None:
    """Refuse a table that seems to list parents first, or to number its classes and its groups apart."""
    child, parent = table.places["child"], table.places["parent"]
    if len(classes & (parents - children)) > len(classes & (children - parents)):
        raise UserError(
            f"the classes are parents and have none themselves: {first_few(sorted(classes - children))}. "
            f"If it lists parents first, add {choosing_columns(table, settings, parent, child)}"
        )
    if parents <= classes and all(name.isdecimal() for name in children | parents):
        raise UserError(
            "every parent's number is also a class's. If the parents are classes, give the topmost one "
            "a parent that is not. If they are groups with numbers of their own, add "
            f"taxonomy.child=null taxonomy.parent=null {_levels_setting(table, [child, parent])}"
        )


def _refuse_misspelt_roots(hierarchy: Hierarchy) -> None:
    """Refuse a root that is spelt like a node outside it, as Even is like even."""
    tops: dict[str, str] = {}
    for name in hierarchy.names:  # A parent comes before its children.
        parent = hierarchy.main_parents[name]
        tops[name] = name if parent is None else tops[parent]
    roots = {loose_name(top): top for top in tops.values()}
    for name, top in tops.items():
        root = roots.get(loose_name(name), top)
        require(root == top, _two_spellings(root, name))


def _two_spellings(one: str, other: str) -> str:
    return (
        f"{one!r} and {other!r} look alike, but would be two nodes. "
        "Spell them the same way or, if they are different, rename one."
    )


def _from_levels(settings: TaxonomySettings, classes: Sequence[str]) -> list[Lineage]:
    columns = {f"levels[{rank}]": ColumnChoice(column, ()) for rank, column in enumerate(settings.levels)}
    table = read_table(settings.table(), columns)
    places = [table.places[role] for role in columns]
    with naming(str(settings.path)):
        lineages = _rows_as_lineages(table, places)
    names = _shortest_names(lineages)
    missing = [name for name, found in zip(classes, matches(classes, names), strict=True) if not found]
    remedy = "Give each a row, with its name in the first column of taxonomy.levels."
    leaves = [lineage[-1] for lineage in lineages]
    for name, found in zip(missing, matches(missing, leaves), strict=True):
        if found:
            twins = [names[place] for place, leaf in enumerate(leaves) if leaf == leaves[found[0]]]
            raise UserError(
                f"The class {name} is in several branches of {settings.path}: {first_few(twins)}. "
                "Keep one of those rows."
            )
    column = _column_of_classes(table, classes) if missing else None
    if column is not None and column != places[0]:
        levels = _levels_setting(table, _levels_from(column, places, table))
        remedy = f"Its column {column} has them all, so add {levels}"
    return [lineages[place] for place in find_classes(classes, names, str(settings.path), remedy)]


def _rows_as_lineages(table: LabelTable, places: list[int]) -> list[Lineage]:
    """Return the different rows, from the highest rank down. An empty cell skips its rank."""
    lineages = []
    spellings: dict[Lineage, str] = {}
    for row, *cells in table.rows[places[::-1]].drop_duplicates().itertuples():
        lineage = tuple(filter(None, cells))
        if not lineage:
            continue
        require(
            bool(cells[0]),
            f"row {row} has {lineage[-1]!r}, but nothing in the last column of taxonomy.levels. "
            "Fill it in. A merged cell counts only for its first row.",
        )
        for depth, name in enumerate(lineage[:-1]):
            earlier = spellings.setdefault((*lineage[:depth], loose_name(name)), name)
            require(earlier == name, f"row {row}: {_two_spellings(name, earlier)}")
        lineages.append(lineage)
    return list(dict.fromkeys(lineages))


def _shortest_names(lineages: Collection[Lineage]) -> list[str]:
    """Name each lineage by its leaf or, if others share that, by as much of its path as tells it apart."""
    endings = [["/".join(each[start:]) for start in reversed(range(len(each)))] for each in lineages]
    counts = Counter(ending for own in endings for ending in own)
    return [next((ending for ending in own if counts[ending] == 1), own[-1]) for own in endings]


def _column_of_classes(table: LabelTable, classes: Sequence[str]) -> int | None:
    """Return the column that has every class and the fewest other names, if there is one."""
    columns = {place: table.rows[place].unique().tolist() for place in table.rows}
    complete = [place for place, names in columns.items() if all(matches(classes, names))]
    return min(complete, key=lambda place: len(columns[place]), default=None)


def _levels_from(column: int, places: list[int], table: LabelTable) -> list[int]:
    """Return the levels that the user must have meant, given that `column` names the classes."""
    if column == places[-1]:
        return places[::-1]
    if column in places:
        return places[places.index(column) :]
    names_same_rank = table.rows[column].nunique() == table.rows[places[0]].nunique()
    return [column, *places[1:]] if names_same_rank else [column, *places]


def _levels_setting(table: LabelTable, places: list[int]) -> str:
    """Return the setting that chooses these columns, quoted for a shell."""
    columns = [table.headings.get(place, place) for place in places]
    setting = typed("taxonomy.levels", columns)
    return f"{setting} taxonomy.header=false" if table.headings.empty else setting
