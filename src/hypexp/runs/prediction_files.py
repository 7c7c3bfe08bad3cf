"""What `hypexp predict` writes, a batch at a time, so that nothing is kept for an image that is done."""

import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd

from hypexp.files import atomic_write
from hypexp.runs.image_table import as_csv

PREDICTIONS, EMBEDDINGS, UNREADABLE, GRADCAM = (
    "predictions.csv",
    "embeddings.npz",
    "unreadable.csv",
    "gradcam",
)


@contextmanager
def growing_table(path: Path) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    """Yield a function that appends to the columns. The file appears once it is whole."""
    with atomic_write(path) as file:
        yield lambda columns: file.write(as_csv(pd.DataFrame(columns), header=not file.tell()).encode())


@contextmanager
def growing_arrays(path: Path, **constants: Any) -> Iterator[Callable[..., None]]:
    """Yield a function that appends rows to the named arrays of an .npz file. Each must keep its dtype.

    An array's header states its length, so the rows wait in a file of their own until that is known.
    """
    waiting: dict[str, IO[bytes]] = {}
    headers: dict[str, dict[str, Any]] = {}
    with ExitStack() as files:

        def append(**arrays: np.ndarray) -> None:
            for name, rows in arrays.items():
                if name not in waiting:
                    waiting[name] = files.enter_context(TemporaryFile(dir=path.parent))
                    headers[name] = np.lib.format.header_data_from_array_1_0(rows[:0])
                waiting[name].write(rows.tobytes())
                headers[name]["shape"] = (headers[name]["shape"][0] + len(rows), *rows.shape[1:])

        yield append
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in waiting.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, headers[name])
                    content.seek(0)
                    shutil.copyfileobj(content, member)
            for name, value in constants.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, value)


def save_gradcam(folder: Path, number: int, name: str, pixels: np.ndarray, heat: np.ndarray) -> str:
    """Draw uint8 `pixels` (channels, size, size) beside the square `heat` laid over them. Return where."""
    from matplotlib import colormaps
    from PIL import Image

    picture = Image.fromarray(pixels.transpose(1, 2, 0).squeeze()).resize(heat.shape).convert("RGB")
    colours = Image.fromarray(colormaps["inferno"](heat, bytes=True)).convert("RGB")
    overlay = Image.blend(picture.convert("L").convert("RGB"), colours, 0.6)
    # A table's name for an image may lead out of the folder, and two images may share one.
    stem = re.sub(r"[^\w-]", "_", Path(name).stem)[:50]
    path = Path(GRADCAM, f"{number:06}-{stem}.png")
    (folder / GRADCAM).mkdir(exist_ok=True)
    Image.fromarray(np.hstack([np.asarray(picture), np.asarray(overlay)])).save(folder / path)
    return str(path)
