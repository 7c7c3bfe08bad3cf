"""Parquet files that hold the images themselves, as Hugging Face writes them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from hypexp.config.identity import digest_of
from hypexp.data.images.image_files import open_image
from hypexp.data.images.sources import hashes_of, take_rows
from hypexp.data.readers.file_source import FileSource, cache_for
from hypexp.data.readers.tables.cells import holds_bytes, naming, tidied
from hypexp.data.readers.unpacking import unpacked
from hypexp.errors import UserError

ROWS_AT_ONCE = 64


@dataclass(frozen=True, kw_only=True)
class ParquetSource(FileSource):
    """Image files that are the rows of a column, which is mapped into memory."""

    files: pa.ChunkedArray
    rows: np.ndarray

    def picture(self, index: int) -> Image.Image:
        return open_image(self.path(index), self._content(index))

    def _content_hashes(self) -> np.ndarray:
        return hashes_of(map(self._content, range(len(self.rows))))

    def _content(self, index: int) -> bytes:
        return self.files[self.rows[index]].as_py()

    def take(self, indices: np.ndarray) -> "ParquetSource":
        return take_rows(super().take(indices), indices, "rows")


def holds_images(path: Path, column: int) -> bool:
    return holds_bytes(pq.read_schema(path).field(column).type)


def class_names(path: Path, column: int) -> dict[str, str]:
    """The name of each number in the column, if the metadata has them. -1 marks a class that is withheld."""
    schema = pq.read_schema(path)
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        names = tidied(features[schema.field(column).name]["names"])
    except (KeyError, TypeError, ValueError):
        return {}
    uses = Counter(names)  # ImageNet has two classes called crane.
    distinct = (name if uses[name] == 1 else f"{name} ({label})" for label, name in enumerate(names))
    return {str(label): name for label, name in enumerate(["", *distinct], -1)}


def images_in_rows(
    root: Path, shards: Sequence[tuple[Path, int, np.ndarray]], names: np.ndarray, data_dir: Path
) -> ParquetSource:
    """Return the images in `shards`: each is a file, its image column's position, and the rows to take."""
    copies, rows = [], []
    chunks: list[pa.Array] = []
    for path, column, taken in shards:
        write = partial(_unpack, path, column)
        copies.append(unpacked(path, str(column), path.stat().st_size, data_dir, write))
        rows.append(taken + sum(len(chunk) for chunk in chunks))
        chunks += _mapped(copies[-1])
    files, all_rows = pa.chunked_array(chunks, pa.large_binary()), np.concatenate(rows)
    return ParquetSource(
        root,
        cache_for(root, data_dir, *(str(copy.parent) for copy in copies)),
        digest_of(*(copy.name for copy in copies))[:16],
        names,
        sizes=pc.binary_length(files).to_numpy()[all_rows],
        labels=np.zeros(len(names), np.int64),
        files=files,
        rows=all_rows,
    )


def _unpack(path: Path, column: int, copy: BinaryIO) -> None:
    """Copy a column into Arrow's own format, a page at a time: a group of rows can be larger than memory."""

    def batches() -> Iterator[pa.Array]:
        with naming(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as parquet:
            name = parquet.schema_arrow.field(column).name
            for batch in parquet.iter_batches(ROWS_AT_ONCE, columns=[name], use_threads=False):
                yield pc.struct_field(batch[0], "bytes") if pa.types.is_struct(batch[0].type) else batch[0]

    with pa.ipc.new_file(copy, pa.schema({"file": pa.large_binary()})) as writer:
        for files in batches():
            writer.write_batch(pa.record_batch({"file": files.cast(pa.large_binary()).fill_null(b"")}))


def _mapped(copy: Path) -> list[pa.Array]:
    try:
        return pa.ipc.open_file(pa.memory_map(str(copy))).read_all()[0].chunks
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"The cache {copy} is damaged. Delete it, and it is made again.") from error
