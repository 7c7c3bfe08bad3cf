"""Images to be labelled: those below a folder, those that a table names, or one file.

Unlike a data set's, they are not checked here, so a broken one fails alone, when it is decoded.
"""

import os
from pathlib import Path

import numpy as np

from hypexp.checks import require
from hypexp.config.predict import PredictConfig
from hypexp.console import log
from hypexp.data.cache import read_once
from hypexp.data.images.image_files import is_image
from hypexp.data.readers.file_source import FileSource
from hypexp.data.readers.image_tables import read_images
from hypexp.data.readers.listing import as_text, first_few, walk


@read_once
def find_images(config: PredictConfig) -> FileSource:
    path, data_dir, reading = Path(config.images), Path(config.data_dir), config.dataset
    require(path.exists(), f"There is nothing at {path}. Point images= at a folder, a table or one image.")
    if config.from_table:
        file = reading.file(str(path), "dataset.")
        return read_images(file, data_dir, reading)
    root, listed = (path, _images_below(path)) if path.is_dir() else (path.parent, [os.fsencode(path.name)])
    names, present = np.array(listed), [(root / os.fsdecode(name)).exists() for name in listed]
    return FileSource.listed(root, names[present], data_dir, "").among(names)


def _images_below(root: Path) -> list[bytes]:
    images, others = list[bytes](), list[bytes]()
    files = [file for listing in walk(root) for file in listing.files if file.is_symlink() or file.is_file()]
    paths = [Path(file).relative_to(root) for file in files]
    for path in sorted(paths, key=lambda path: [as_text(name) for name in path.parts]):
        names = images if is_image(str(root / path)) else others
        names.append(os.fsencode(path))
    if others:
        log(f"Leaving out what is not an image in {root}: {first_few(others)}")
    require(bool(images), f"There are no images in {root}. Put them there, or in folders inside it.")
    return images
