"""Settings and class names → each class's lineage."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from hypexp.checks import require
from hypexp.config.taxonomy import TaxonomySettings
from hypexp.data.cache import read_once
from hypexp.data.classes import loose_name
from hypexp.data.images import DataInfo
from hypexp.data.listing import first_few
from hypexp.data.tables.links import read_links
from hypexp.trees import cifar100, wordnet
from hypexp.trees.hierarchy import Hierarchy, build_hierarchy
from hypexp.trees.taxonomy import Lineage

# Tables of classes × classes are held whole.
MAX_CLASSES = 10_000
MAX_ANCESTORS = 100
_REMEDIES = {
    "cifar100": "For other classes than CIFAR-100's, pass taxonomy=file.",
    "wordnet": "Name the classes by WordNet 3.0's ids, such as n02084071, or pass taxonomy=file.",
    "file": "Give each a row with its parent.",
}


def with_taxonomy(info: DataInfo, settings: TaxonomySettings, data_dir: Path) -> DataInfo:
    """`info` with the tree over its classes, if the settings choose one."""
    if settings.name == "none":
        return info
    classes = info.classes
    require(
        len(classes) <= MAX_CLASSES,
        f"A taxonomy takes up to {MAX_CLASSES:,} classes, not {len(classes):,}. Pass taxonomy=none.",
    )
    if settings.name == "folders":
        paths = [tuple(name.split("/")) for name in classes]
        require(
            max(map(len, paths)) > 1,
            f"taxonomy=folders found no class inside another folder, only {first_few(classes)}. "
            "Train on folders such as animals/cat, or pass taxonomy=file.",
        )
    else:
        hierarchy, ids = _read(settings, data_dir)
        names = [
            ids.get(found[0], name) if (found := re.match(r"n\d{8}", name)) else name for name in classes
        ]
        source = settings.path if settings.name == "file" else f"taxonomy={settings.name}"
        nodes = find_classes(names, hierarchy.names, str(source), _REMEDIES[settings.name])
        paths = _longest_paths(hierarchy, nodes)
    return replace(info, lineages=_as_tree(paths))


def find_classes(classes: Sequence[str], names: Sequence[str], source: str, remedy: str) -> list[int]:
    """Each class's place among the names. Failing its own name, one that is spelt alike will do."""
    exact, alike = {name: [place] for place, name in enumerate(names)}, defaultdict(list)
    for place, name in enumerate(names):
        alike[loose_name(name)].append(place)
    # A nested folder's class, such as animals/cat, is also known by its last part.
    found = [
        exact.get(name) or exact.get(last := name.rpartition("/")[2]) or alike[loose_name(last)]
        for name in classes
    ]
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


@read_once
def _read(settings: TaxonomySettings, data_dir: Path) -> tuple[Hierarchy, dict[str, str]]:
    """The links and, for WordNet, the name of each id."""
    if settings.name == "wordnet":
        ids, links = wordnet.read_nouns(wordnet.find_database(settings.path, data_dir, "taxonomy"))
        return build_hierarchy(links), ids
    if settings.name == "cifar100":
        return build_hierarchy(cifar100.links(settings.superclasses)), {}
    return build_hierarchy(read_links(settings)), {}


def _longest_paths(hierarchy: Hierarchy, nodes: Sequence[int]) -> list[Lineage]:
    """A node with several parents goes under the one farthest from a root, and then the first by name."""
    deepest = max(nodes, key=hierarchy.ancestor_counts.__getitem__)
    require(
        hierarchy.ancestor_counts[deepest] <= MAX_ANCESTORS,
        f"{hierarchy.names[deepest]} is over the limit of {MAX_ANCESTORS} ancestors. Leave out some levels.",
    )
    parents = defaultdict(list)
    for child, parent in hierarchy.links.T.tolist():
        parents[child].append(parent)

    @cache
    def path(node: int) -> Lineage:
        return *max(map(path, parents[node]), key=len, default=()), hierarchy.names[node]

    return list(map(path, nodes))


def _as_tree(paths: Collection[Lineage]) -> tuple[Lineage, ...]:
    """Under their lowest common ancestor, or an added root. A class above others gets a leaf of its own."""
    inner = {path[:depth] for path in paths for depth in range(len(path))}
    paths = [(cifar100.ROOT, *path, *path[-1:] * (path in inner)) for path in paths]
    while len({path[:2] for path in paths}) == 1 and len(paths[0]) > 2:
        paths = [path[1:] for path in paths]
    return tuple(paths)
