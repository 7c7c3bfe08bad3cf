"""Finds a run's classes among the nodes of a tree."""

from collections import defaultdict
from collections.abc import Sequence

from hypexp.checks import require
from hypexp.data.readers.classes import loose_name
from hypexp.data.readers.listing import first_few
from hypexp.trees.hierarchy import Hierarchy
from hypexp.trees.taxonomy import Lineage

MAX_ANCESTORS = 100


def matches(classes: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """Return the places of the names that fit each class: its own name, or else those spelt alike."""
    exact, alike = {name: [place] for place, name in enumerate(names)}, defaultdict(list)
    for place, name in enumerate(names):
        alike[loose_name(name)].append(place)
    found = []
    for name in classes:
        # A nested folder's class, such as animals/cat, is also known as cat.
        folders = name.split("/")
        endings = ["/".join(folders[start:]) for start in range(len(folders))]
        fitting = [*map(exact.get, endings), *(alike.get(loose_name(ending)) for ending in endings)]
        found.append(next(filter(None, fitting), []))
    return found


def find_classes(classes: Sequence[str], names: Sequence[str], source: str, remedy: str) -> list[int]:
    """Return each class's place among the names, and refuse a class that has none or several."""
    found = matches(classes, names)
    missing = [name for name, places in zip(classes, found, strict=True) if not places]
    require(not missing, f"These classes are missing from {source}: {first_few(missing)}. {remedy}")
    taken: dict[int, str] = {}
    for name, (place, *others) in zip(classes, found, strict=True):
        spellings = " and ".join(names[each] for each in (place, *others))
        require(not others, f"The class {name} is named twice in {source}, as {spellings}. Rename one.")
        require(
            place not in taken,
            f"The classes {taken.get(place)} and {name} are both {names[place]} in {source}. Rename one.",
        )
        taken[place] = name
    return list(taken)


def lineages_of(names: Sequence[str], hierarchy: Hierarchy) -> list[Lineage]:
    """Return the path from a root down to each of these nodes."""
    counts = dict(zip(hierarchy.names, hierarchy.ancestor_counts.tolist(), strict=True))
    for name in names:
        require(
            counts[name] <= MAX_ANCESTORS,
            f"{name} is over the limit of {MAX_ANCESTORS} ancestors. Leave out some levels.",
        )
    return [hierarchy.lineage(name) for name in names]
