"""Which of a user's folders are splits."""

import re
from collections.abc import Collection
from pathlib import Path

from hypexp.console import log_once
from hypexp.data.readers.classes import LayoutError
from hypexp.data.readers.listing import as_text, first_few, holds_images, images_in, subfolders
from hypexp.data.readers.split_names import SPLIT_WORDS
from hypexp.errors import UserError

_ANY_WORD = re.compile("|".join(SPLIT_WORDS))
_NO_LABEL = ("images", "unknown", "unlabeled", "unlabelled")
_WHOLE_WORD = re.compile(rf"(?<![a-z])(?:{_ANY_WORD.pattern})(?=sets?$|[^a-z]|$)")


def require_folder(path: Path, key: str) -> None:
    if path.is_file():
        raise LayoutError(
            f"{path} is a file, and {key} must be a folder.", "If it is an archive, unpack it first."
        )
    if not path.is_dir():
        raise UserError(f"There is no folder {path}. Say where the images are with {key}=FOLDER.")


def unwrapped(folder: Path, classes: Collection[str] = ()) -> Path:
    """Skip any folder that holds nothing but the real one, as unpacking leaves, but no split or class."""
    inner = subfolders(folder)
    if len(inner) != 1 or inner[0].is_symlink() or not subfolders(inner[0]) or images_in(folder):
        return folder
    name, branches = inner[0].name, {each.partition("/")[0] for each in classes}
    if (name.lower() in SPLIT_WORDS or as_text(name) in branches) and name != folder.name:
        return folder
    log_once(f"{folder} holds only one folder, so the images are taken from {inner[0]}")
    return unwrapped(inner[0], classes)


def without_unlabelled(splits: dict[str, Path]) -> dict[str, Path]:
    """Leave out a val or test folder whose images are in no class folders, if the training images are."""
    classes = {each.name for each in subfolders(splits["train"])} if "train" in splits else set()
    kept = dict(splits)
    for split, folder in splits.items():
        if not classes or split == "train":
            continue
        if split == "val" and any(folder.glob("*.txt")):  # Tiny-ImageNet lists their labels there.
            continue
        inner = subfolders(folder)
        # Such a folder is often there only because torchvision's ImageFolder needs one.
        is_wrapped = len(inner) == 1 and inner[0].name.lower() in (folder.name.lower(), *_NO_LABEL)
        if is_wrapped and inner[0].name not in classes:
            folder, inner = inner[0], subfolders(inner[0])
        if not inner and holds_images(folder):
            log_once(f"Leaving out the images in {folder}, since they are in no class folders.")
            del kept[split]
    return kept


def find_splits(root: Path) -> dict[str, Path]:
    """Map train, val and test to the folders that exist. Empty if `root` itself holds the classes."""
    folders = subfolders(root)
    named = _named_like_splits(folders)
    others = [folder for folder in folders if folder not in named]
    if others and not any(subfolders(folder) for folder in named):
        return {}  # CIFAR-100, for one, has a class called train.
    if unnamed := [folder.name for folder in others if holds_images(folder)]:
        if len(named) == 1:
            raise LayoutError(
                f"In {root}, {next(iter(named)).name} could be a split, or a class like {unnamed[0]}.",
                "Name the splits train and test, or move all the class folders into a folder called train.",
            )
        log_once(f"Leaving out the folders in {root} that are not named like a split: {first_few(unnamed)}")
    splits: dict[str, Path] = {}
    for folder, split in named.items():
        if splits.setdefault(split, folder) != folder:
            raise UserError(f"{root} has both {splits[split].name} and {folder.name}. Keep one of them.")
    return splits


def _named_like_splits(folders: list[Path]) -> dict[Path, str]:
    """Find the folders with a split's name, or that differ only in it, such as seg_train and seg_test."""
    if named := _family(folders, _WHOLE_WORD):
        return named
    # TrainData and TestData are splits if they hold folders. Otherwise they are classes, as trainer is.
    return _family(
        [each for each in folders if _ANY_WORD.search(each.name.lower()) and subfolders(each)], _ANY_WORD
    )


def _family(folders: list[Path], pattern: re.Pattern[str]) -> dict[Path, str]:
    by_rest: dict[tuple[str, str], dict[Path, str]] = {}
    for folder in folders:
        name = folder.name.lower()
        for word in pattern.finditer(name):
            rest = name[: word.start()], name[word.end() :]
            by_rest.setdefault(rest, {})[folder] = SPLIT_WORDS[word[0]]
    families = [family for family in by_rest.values() if len(family) > 1 and "train" in family.values()]
    if len(families) > 1:
        names = first_few([folder.name for family in families for folder in family])
        raise UserError(f"{folders[0].parent} has several sets of splits: {names}. Keep one set.")
    return families[0] if families else by_rest.get(("", ""), {})
