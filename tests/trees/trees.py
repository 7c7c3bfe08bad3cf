from pathlib import Path

from hypexp import registry
from hypexp.config.taxonomy import TaxonomySettings
from hypexp.data.interface import DataInfo
from hypexp.trees.loading import with_taxonomy
from hypexp.trees.taxonomy import Taxonomy

CIFAR100 = registry.get("dataset", "cifar100").traits["classes"]
# (A B)(C D), of the worked examples.
PAIRS = Taxonomy((("all", "x", "A"), ("all", "x", "B"), ("all", "y", "C"), ("all", "y", "D")))
# Uneven: 0 hangs one level higher than the other digits.
DIGITS = {"0": "round", **dict.fromkeys("689", "loops"), **dict.fromkeys("235", "curls")}
DIGITS |= {**dict.fromkeys("147", "strokes"), "loops": "round", "curls": "open", "strokes": "open"}
DIGITS |= {"round": "digit", "open": "digit"}


def taxonomy_of(classes, name, **settings):
    info = DataInfo("made", tuple(classes), 1, 8, (0.5,), (0.5,))
    return Taxonomy(with_taxonomy(info, TaxonomySettings(name, **settings), Path("unused")).lineages)


def write_links(path, links):
    path.write_text("".join(f"{child},{parent}\n" for child, parent in [("child", "parent"), *links]))
    return str(path)
