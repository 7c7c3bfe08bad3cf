"""Images that occur more than once in a data set."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hypexp.data.images.sources import UNREAD, DatasetSource
from hypexp.data.readers.index import evenly_spaced


def identical_images(sources: Mapping[str, DatasetSource]) -> pd.DataFrame:
    """Return the `split`, `row`, `label` and `content` of each copy.

    A small piece of each image is compared first, so that few are read whole.
    """
    pieces = pd.concat([_hashed(split, source, _searched(source), True) for split, source in sources.items()])
    suspects = _repeated(pieces)
    wholes = [
        _hashed(split, source, suspects["row"][suspects["split"] == split].to_numpy(), False)
        for split, source in sources.items()
    ]
    return _repeated(pd.concat(wholes))


def _searched(source: DatasetSource) -> np.ndarray:
    """Return the rows to compare: all, or a sample of a list that is too long to open every file of."""
    count = len(source.labels)
    return evenly_spaced(count) if getattr(source, "sizes", ()) is None else np.arange(count)


def _hashed(split: str, source: DatasetSource, rows: np.ndarray, piece: bool) -> pd.DataFrame:
    some = source if len(rows) == len(source.labels) else source.take(rows)
    return pd.DataFrame({"split": split, "row": rows, "label": some.labels, "content": some.hashes(piece)})


def _repeated(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.duplicated("content", keep=False) & (table["content"] != UNREAD)]
