"""Sets that are folders of class folders."""

from pathlib import Path
from typing import Annotated

from hypexp import register
from hypexp.data.readers.layout import Layout, class_folders
from hypexp.registry.component import Example


@register.dataset("folder", size=64, channels=3, augment="crop_flip")
def folder(
    path: Annotated[str, Example("FOLDER, which holds a folder of images for each class")],
    data_dir: Path,
    leaves: Annotated[
        bool,
        "Take the innermost folders as the classes, named as in animals/cat. Otherwise the outermost folders "
        "are the classes.",
    ] = False,
) -> Layout:
    return class_folders(Path(path), data_dir, f"folder at {path}", leaves=leaves)
