"""Asks for dataset.bit_depth where 16-bit images use only a small part of their range."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from PIL import Image

from hypexp.console import progress_bar
from hypexp.data.cache import Arrays
from hypexp.data.images.bit_depth import COLOUR_LIMIT, DEEP, FULL_DEPTH, highest_value
from hypexp.data.images.sources import Source
from hypexp.data.readers.file_source import FileSource
from hypexp.errors import UserError

SAMPLE_SIZE = 8
DARK_BELOW = 2**14  # Such an image would keep at most 64 of its grey levels.


def refuse_dark_images(training: Source, sources: Iterable[Source]) -> None:
    """Refuse a set in which most 16-bit training images are dark, and name the depth that fits `sources`."""

    def sample() -> Arrays:
        indices = np.unique(np.linspace(0, len(training.labels) - 1, SAMPLE_SIZE, dtype=int)).tolist()
        return {"highest": np.array([highest_value(each) for each in _deep_pictures(training, indices)])}

    sampled = (training.derived("depth", sample) if isinstance(training, FileSource) else sample())["highest"]
    if not sampled.size or np.median(sampled) >= DARK_BELOW:
        return

    highest, has_colour = 0, False
    with progress_bar() as bar:
        for source in sources:
            indices = bar.track(range(len(source.labels)), description="Finding the brightest pixel")
            for picture in _deep_pictures(source, indices):
                highest = max(highest, highest_value(picture))
                has_colour |= picture.info[DEEP].values is None
    bit_depth = max(8, highest.bit_length())
    if has_colour:
        remedy = f"They cannot be scaled, since {COLOUR_LIMIT}. Save them with 8 bits"
    elif bit_depth == FULL_DEPTH:
        remedy = f"Others reach {highest:,}, so no smaller range fits them all. Save them on one scale"
    else:
        remedy = f"The highest value is {highest:,}. Add dataset.bit_depth={bit_depth} to use that range"
    raise UserError(
        f"Most of the 16-bit images use less than a quarter of their range, so they would be nearly black. "
        f"{remedy}, or add dataset.bit_depth={FULL_DEPTH} to keep them dark."
    )


def _deep_pictures(source: Source, indices: Iterable[int]) -> Iterator[Image.Image]:
    for index in indices:
        with suppress(UserError):  # Unreadable files are named together when the set is decoded.
            picture = source.picture(index)
            if DEEP in picture.info:
                yield picture
