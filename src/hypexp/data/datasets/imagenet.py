"""ImageNet, in the class folders that torchvision reads."""

from pathlib import Path

from hypexp import register
from hypexp.data.readers.folder import class_folders
from hypexp.data.readers.wanted import RowsBySplit, Wanted
from hypexp.errors import UserError


@register.dataset(
    "imagenet",
    "ImageNet",
    size=224,
    channels=3,
    augment="imagenet",
    eps={"linf": "4/255", "l2": "3"},
    ood_sets=("textures", "places365"),
    streamed=True,
)
def imagenet(path: str | None, data_dir: Path, wanted: Wanted) -> RowsBySplit:
    # torchvision's ImageNet keeps train/ and val/ in the root that it is given.
    usual = data_dir if (data_dir / "train" / "n01440764").is_dir() else data_dir / "imagenet"
    if not path and not usual.is_dir():
        # Among the OOD sets, a path adds a set and does not say where this one is.
        other_remedy = ", or say where they are with dataset.path=FOLDER" if wanted.is_labelled else ""
        raise UserError(
            "ImageNet cannot be downloaded. Put its train/ and val/ folders, each with a folder for every "
            f"class, in {usual}{other_remedy}."
        )
    return class_folders(Path(path or usual), data_dir, wanted, unlabelled_test=True)
