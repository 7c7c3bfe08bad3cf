"""Sets that are folders of class folders."""

from pathlib import Path
from typing import Annotated

from hypexp import register
from hypexp.checks import one_of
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
    masks: Annotated[
        str | None,
        "What to do with a folder of masks beside a folder of images: skip leaves the masks out, and keep "
        "reads them as images. null stops the job.",
    ] = None,
) -> Layout:
    if masks is not None:
        one_of("dataset.masks", masks, ("skip", "keep"))
    return class_folders(Path(path), data_dir, f"folder at {path}", leaves=leaves, masks=masks)
