"""Which of a user's folders are splits."""

import re
from pathlib import Path

from hypexp.console import say
from hypexp.data.image_files import is_image
from hypexp.data.listing import first_few, images_in, subfolders
from hypexp.errors import UserError

_SPLIT_WORDS = {
    "training": "train",
    "train": "train",
    "validation": "val",
    "valid": "val",
    "val": "val",
    "testing": "test",
    "test": "test",
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_SPLIT_WORDS)})(?=sets?$|[^a-z]|$)")


def require_folder(path: Path, key: str) -> None:
    if path.is_file():
        raise UserError(
            f"{path} is a file, and {key} must be a folder. If it is an archive, unpack it first."
        )
    if not path.is_dir():
        raise UserError(f"There is no folder {path}. Say where the images are with {key}=FOLDER.")


def unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves a folder that holds nothing but the real one."""
    inner = subfolders(folder)
    if len(inner) != 1 or inner[0].is_symlink() or not subfolders(inner[0]) or images_in(folder):
        return folder
    if inner[0].name.lower() in _SPLIT_WORDS and inner[0].name != folder.name:
        return folder
    say(f"{folder} holds only one folder, so the images are taken from {inner[0]}")
    return unwrapped(inner[0])


def find_splits(root: Path) -> dict[str, Path]:
    """Map train, val and test to the folders that exist. Empty if `root` itself holds the classes."""
    folders = subfolders(root)
    named = _named_like_splits(folders)
    others = [folder for folder in folders if folder not in named]
    if others and not any(subfolders(folder) for folder in named):
        return {}  # CIFAR-100, for one, has a class called train.
    if rivals := [folder.name for folder in others if _holds_images(folder)]:
        if len(named) == 1:
            raise UserError(
                f"In {root}, {next(iter(named)).name} could be a split, or a class like {rivals[0]}. "
                "Name the splits train and test, or move all the class folders into a folder called train."
            )
        say(f"Leaving out the folders in {root} that are not named like a split: {first_few(rivals)}")
    splits: dict[str, Path] = {}
    for folder, split in named.items():
        if splits.setdefault(split, folder) != folder:
            raise UserError(f"{root} has both {splits[split].name} and {folder.name}. Keep one of them.")
    return splits


def _named_like_splits(folders: list[Path]) -> dict[Path, str]:
    """Plain names, or names that differ only in their split's word, such as seg_train and seg_test."""
    by_rest: dict[tuple[str, str], dict[Path, str]] = {}
    for folder in folders:
        name = folder.name.lower()
        if word := _SPLIT_WORD.search(name):
            rest = name[: word.start()], name[word.end() :]
            by_rest.setdefault(rest, {})[folder] = _SPLIT_WORDS[word[0]]
    families = [family for family in by_rest.values() if len(family) > 1 and "train" in family.values()]
    if len(families) > 1:
        names = first_few([folder.name for family in families for folder in family])
        raise UserError(f"{folders[0].parent} has several sets of splits: {names}. Keep one set.")
    return families[0] if families else by_rest.get(("", ""), {})


def _holds_images(folder: Path) -> bool:
    return any(path.is_file() and is_image(str(path)) for path in folder.rglob("[!.]*"))
