"""The words that name a split, in the name of a folder or a file, or in a table's column."""

import re

import pandas as pd

SPLIT_WORDS = {
    "training": "train",
    "train": "train",
    "validation": "val",
    "valid": "val",
    "val": "val",
    "testing": "test",
    "test": "test",
}
_CELL_WORDS = SPLIT_WORDS | {"dev": "val", "eval": "test", "holdout": "test"}
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTHS |= {"false": False, "no": False, "0": False, "0.0": False}
# As in is_valid and is_training_image.
_FLAG_HEADING = re.compile(rf"(?:is|in|for)?({'|'.join(_CELL_WORDS)})(?:set|split|data|image|img)?")
_MOST_VALUES, _SAMPLE_ROWS = 8, 200


def splits_of_values(heading: str, column: pd.Series) -> dict[str, str]:
    """Return the split that each of a column's values stands for, or "" if it stands for none."""
    values = column.unique()
    flag = _FLAG_HEADING.fullmatch("".join(_words(heading)))
    if flag and all(value.lower() in _TRUTHS for value in values):
        marked = _CELL_WORDS[flag[1]]
        other = "test" if marked == "train" else "train"
        return {value: marked if _TRUTHS[value.lower()] else other for value in values}
    return {value: _split_named_in(value) for value in values}


def tells_split(heading: str, column: pd.Series) -> bool:
    """Tell whether a column's values set some images apart from the training images."""
    if column.head(_SAMPLE_ROWS).nunique() > _MOST_VALUES or column.nunique() > _MOST_VALUES:
        return False
    splits = set(splits_of_values(heading, column).values())
    return "train" in splits and bool(splits & {"val", "test"})


def _split_named_in(value: str) -> str:
    """Return the split of a value such as Training or PublicTest."""
    splits = {_CELL_WORDS[word] for word in _words(value) if word in _CELL_WORDS}
    return splits.pop() if len(splits) == 1 else ""


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]
