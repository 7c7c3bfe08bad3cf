"""Settings → a hierarchy."""

from pathlib import Path

from hypexp.config.embed import HierarchySettings
from hypexp.data.cache import read_once
from hypexp.data.tables.cells import check_file
from hypexp.data.tables.links import read_links
from hypexp.trees import wordnet
from hypexp.trees.hierarchy import Hierarchy, build_hierarchy


@read_once
def load_hierarchy(settings: HierarchySettings, data_dir: Path) -> Hierarchy:
    if settings.name == "file":
        return build_hierarchy(read_links(settings))
    _, links = wordnet.read_nouns(wordnet.find_database(settings.path, data_dir))
    return build_hierarchy(
        wordnet.links_under(wordnet.MAMMAL, links) if settings.name == "mammals" else links
    )


def check_source(settings: HierarchySettings) -> None:
    """Refuse a wrong path, without reading or downloading anything."""
    if settings.name == "file":
        check_file(settings.table())
    elif settings.path:
        wordnet.require_database(Path(settings.path))
