"""Omniglot as Vinyals et al. divide it, with each quarter turn of a character as a class."""

from pathlib import Path

import numpy as np
import torch

from hypexp import register
from hypexp.data.datasets.download import Download, fetch_folder
from hypexp.data.images.pixels import ImageFormat
from hypexp.data.images.sources import ArraySource
from hypexp.data.loading.placement import Placement
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import LayoutError
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.folders import require_folder
from hypexp.data.readers.wanted import RowsBySplit, Wanted

_SITE = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
_HALVES = {
    "images_background": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation": "6b91aef0f799c5bb55b94e3f2daec811",
}
_VALIDATION = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
_TEST = (
    "Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Old_Church_Slavonic_(Cyrillic)", "Oriya",
    "Sylheti", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG",
)  # fmt: skip
# The last four characters of this alphabet are tested too.
_FIRST_TESTED = ("Gurmukhi", "character42")
SIZE, TURNS = 28, 4


def _split_of(name: str) -> str:
    alphabet, character, _ = name.split("/")
    if alphabet in _TEST or (alphabet == _FIRST_TESTED[0] and character >= _FIRST_TESTED[1]):
        return "test"
    return "validation" if alphabet in _VALIDATION else "train"


@register.dataset(
    "omniglot", "Omniglot", size=SIZE, channels=1, mean=(0.922,), std=(0.21,), division=_split_of,
    family=lambda name: name.rpartition("/")[0],
)  # fmt: skip
def omniglot(path: str | None, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    root = Path(path) if path else data_dir / "omniglot-py"
    if path:
        require_folder(root, wanted.key)
    else:
        for half, md5 in _HALVES.items():
            fetch_folder(Download(f"{_SITE}/{half}.zip", md5), root / half)
    characters = [
        each.relative_to(root) for half in _HALVES for each in sorted(root.glob(f"{half}/*/character*"))
    ]
    if not characters:
        raise LayoutError(
            f"{root} has no folders such as images_background/Latin/character01.",
            "Point dataset.path at the folder in which Omniglot's two archives were unpacked.",
        )

    def read(split: str) -> Manifest:
        files = FileSource.below(root, data_dir, [each.as_posix() for each in characters])
        (drawings,) = Placement(ImageFormat(SIZE, 1), torch.device("cpu"), streamed=False).prepare(files)
        assert isinstance(drawings, ArraySource)
        images = np.concatenate([np.rot90(drawings.images, turn, (2, 3)) for turn in range(TURNS)])
        labels = np.concatenate([TURNS * drawings.labels + turn for turn in range(TURNS)])
        names = [
            f"{each.parent.name}/{each.name}/rot{90 * turn:03}"
            for each in characters
            for turn in range(TURNS)
        ]
        return Manifest.of(ArraySource(images, labels), names)

    return wanted.read(root, ("all",), read)
