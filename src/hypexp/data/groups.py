"""Groups of images, such as a patient's or a video's, that must not straddle two splits."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from hypexp.checks import require
from hypexp.data.images.sources import DatasetSource, Source
from hypexp.data.readers.listing import as_text, first_few
from hypexp.errors import UserError


def groups_of(source: Source) -> np.ndarray | None:
    return getattr(source, "groups", None)


def grouped_by_name(source: Any, pattern: str | None) -> DatasetSource:
    """Group the images by what the pattern's parentheses match in their names, or else by its whole match.

    Only a pattern with a slash sees the folders: (.+)_ must not give a patient one group in each class.
    """
    if not pattern:
        return source
    require(
        groups_of(source) is None, "This data set names its groups already. Leave dataset.group_pattern out."
    )
    require(
        getattr(source, "names", None) is not None,
        "This data set has no file names to search. Leave dataset.group_pattern out.",
    )
    search, paths = re.compile(pattern).search, map(as_text, source.names.tolist())
    names = [path if "/" in pattern else path.rpartition("/")[2] for path in paths]
    groups = [_matched(search(name)) for name in names]
    if unmatched := [name for name, group in zip(names, groups, strict=True) if not group]:
        raise UserError(
            f"dataset.group_pattern={pattern} finds no group in {first_few(unmatched)}. Change it or those "
            "names. Only a pattern that holds a / is searched for in the folders' names too."
        )
    return replace(source, groups=np.array(groups))


def _matched(match: re.Match[str] | None) -> str:
    return " ".join(filter(None, match.groups() or [match[0]])) if match else ""
