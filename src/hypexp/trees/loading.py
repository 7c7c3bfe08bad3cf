"""Reads the tree that the settings name: whole, as a hierarchy, or as a taxonomy over a run's classes."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from hypexp.checks import require
from hypexp.config.table import LinkSettings
from hypexp.config.taxonomy import TaxonomySettings
from hypexp.data.cache import read_once
from hypexp.data.interface import DataInfo
from hypexp.data.readers.listing import first_few
from hypexp.data.readers.tables.cells import check_file
from hypexp.data.readers.tables.links import read_links
from hypexp.trees import cifar100, wordnet
from hypexp.trees.hierarchy import Hierarchy, build_hierarchy
from hypexp.trees.matching import find_classes, lineages_of
from hypexp.trees.tables import read_lineages
from hypexp.trees.taxonomy import Lineage

# Tables of classes × classes are held whole.
MAX_CLASSES = 10_000
ID_LENGTH = len("n02084071")  # A class's name may begin with its WordNet id.
_REMEDIES = {
    "cifar100": "For other classes than CIFAR-100's, pass taxonomy=file.",
    "wordnet": "Name the classes by WordNet 3.0's ids, such as n02084071, or pass taxonomy=file.",
}


def load_hierarchy(settings: LinkSettings, data_dir: Path) -> Hierarchy:
    return _read(settings, data_dir)[0]


def check_source(settings: LinkSettings) -> None:
    """Refuse a wrong path, without reading or downloading anything."""
    if settings.name == "file":
        check_file(settings.table())
    elif settings.path:
        wordnet.require_database(Path(settings.path), settings.prefix)


def with_taxonomy(info: DataInfo, settings: TaxonomySettings, data_dir: Path) -> DataInfo:
    """Return `info` with the tree over its classes, if the settings choose one."""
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
    elif settings.name == "file":
        paths = read_lineages(settings, classes)
    else:
        hierarchy, ids = _read(settings, data_dir)
        names = [ids.get(name[:ID_LENGTH], name) for name in classes]
        nodes = find_classes(names, hierarchy.names, f"taxonomy={settings.name}", _REMEDIES[settings.name])
        paths = lineages_of([hierarchy.names[node] for node in nodes], hierarchy)
    return replace(info, lineages=_as_tree(paths))


@read_once
def _read(settings: LinkSettings, data_dir: Path) -> tuple[Hierarchy, dict[str, str]]:
    """Return the hierarchy and, for WordNet, the name of each id."""
    if settings.name == "file":
        return build_hierarchy(read_links(settings)), {}
    if isinstance(settings, TaxonomySettings) and settings.name == "cifar100":
        return build_hierarchy(cifar100.links(settings.superclasses)), {}
    ids, links = wordnet.read_nouns(wordnet.find_database(settings.path, data_dir, settings.prefix))
    if settings.name == "mammals":
        links = wordnet.links_under(wordnet.MAMMAL, links)
    return build_hierarchy(links), ids


def _as_tree(paths: Collection[Lineage]) -> tuple[Lineage, ...]:
    """Return the paths from the classes' lowest common ancestor, or from an added root if they have none."""
    inner = {path[:depth] for path in paths for depth in range(len(path))}
    # A class that lies above other classes gets a leaf of its own.
    paths = [(*path, path[-1]) if path in inner else path for path in paths]
    paths = [(cifar100.ROOT, *path) for path in paths]
    while len({path[:2] for path in paths}) == 1 and len(paths[0]) > 2:
        paths = [path[1:] for path in paths]
    return tuple(paths)
