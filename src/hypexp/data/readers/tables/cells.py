"""Reads the cells of a text table, a spreadsheet, JSON Lines or a Parquet file, as text."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unicodedata import normalize

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from hypexp.checks import require
from hypexp.config.table import JSON_LINES_SUFFIXES, LIST_SUFFIX, PARQUET_SUFFIXES, SEPARATORS, TableFile
from hypexp.errors import UserError

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 1024
MAX_CELLS = 100_000_000
SAMPLE_ROWS = 200
# Of .xlsx and .ods, and of .xls. The suffix will not do: many programs export text as .xls.
SPREADSHEET_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
TOO_WIDE = f"it has more than the limit of {MAX_COLUMNS:,} columns. Remove some."


def check_file(file: TableFile) -> None:
    """Refuse what can be refused without reading it."""
    path = Path(file.path)
    require(path.is_file(), f"{path} is not a file. Point {file.prefix}path at a table.")
    # Most of a Parquet file may be images, which are not read here.
    require(
        is_parquet(path) or path.stat().st_size <= MAX_BYTES,
        f"{path} is over the limit of {MAX_BYTES // 2**20} MiB. Use a part of it.",
    )


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES


def has_own_headings(path: Path) -> bool:
    """Tell whether the file's format names its columns, so that it has no header row and no comments."""
    return path.suffix.lower() in (*PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES)


def is_list(path: Path) -> bool:
    return path.suffix.lower() == LIST_SUFFIX


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Begin each refusal with the file that it is about."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OSError, pa.ArrowException, CalamineError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip(" .\n")
        raise UserError(f"Cannot read {path}: {cause}. Check the file, or save it again.") from error


def read_cells(file: TableFile) -> pd.DataFrame:
    """Return the rows and columns that hold anything. Rows count from 1, and columns from 0.

    The headings of Parquet and of JSON Lines are row 0.
    """
    path = Path(file.path)
    if is_parquet(path):
        cells = _parquet(path)
    elif has_own_headings(path):
        cells = _json_lines(_decoded(file))
    elif _is_spreadsheet(path):
        cells = _spreadsheet(file)
    else:
        cells = _text(file)
    cells = pd.DataFrame({place: tidied(cells[place].tolist()) for place in cells}, cells.index, dtype=object)
    filled = cells != ""
    require(filled.to_numpy().any(), "it is empty. Fill it in, or name another file.")
    return cells.loc[filled.any(axis=1), filled.any()]


def tidied(cells: Iterable[object]) -> list[str]:
    """Return the cells as stripped text, in which an accent is the same however it was typed."""
    return [normalize("NFC", str(cell).strip()) for cell in cells]


def whole_number(name: str) -> str:
    """Return 1 for 1.0, which is how pandas writes a column with a gap, and any other name as it is."""
    match = re.fullmatch(r"(-?\d+)\.0+", name)
    return match[1] if match else name


def with_one_spelling(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the cells with 1.0 written as 1, if 1 is among them too. 007 and 7 stay different."""
    names = {name for place in cells for name in cells[place].unique()}
    plain = {name: whole_number(name) for name in names if ".0" in name}
    changes = {name: number for name, number in plain.items() if number != name and number in names}
    if not changes:
        return cells
    return cells.map(lambda cell: changes.get(cell, cell)).astype(object)


def _parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as parquet:
        schema = parquet.schema_arrow
        _check_size(parquet.metadata.num_rows, len(schema))
        columns = [[field.name, *_parquet_column(parquet, field)] for field in schema]
    return pd.DataFrame(dict(enumerate(columns)), dtype=object)


def _parquet_column(parquet: pq.ParquetFile, field: pa.Field) -> list[str]:
    """Read a column as text. A file's path or row stands for its bytes; lists and records count as empty."""
    blanks = [""] * parquet.metadata.num_rows
    if not holds_bytes(field.type):
        return blanks if pa.types.is_nested(field.type) else _as_texts(parquet.read([field.name])[0])
    has_paths = "path" in _members(field.type)
    paths = _as_texts(parquet.read([f"{field.name}.path"]).flatten()[0]) if has_paths else blanks
    return [path or f"row {row}" for row, path in enumerate(paths, 1)]


def _as_texts(column: pa.ChunkedArray) -> list[str]:
    return column.cast(pa.large_string()).fill_null("").to_pylist()


def holds_bytes(kind: pa.DataType) -> bool:
    """Tell whether a column holds files, as bytes or as Hugging Face's records of bytes and a path."""
    return _members(kind).get("bytes", kind) in (pa.binary(), pa.large_binary())


def _members(kind: pa.DataType) -> dict[str, pa.DataType]:
    return {each.name: each.type for each in kind} if pa.types.is_struct(kind) else {}


def _is_spreadsheet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in SPREADSHEET_SIGNATURES


def _spreadsheet(file: TableFile) -> pd.DataFrame:
    with pd.ExcelFile(file.path, engine="calamine") as book:
        filled = [name for name in book.sheet_names if book.book.get_sheet_by_name(name).height]
        sheets = [name for name in filled if file.sheet in (None, name)]
        if not filled:
            return pd.DataFrame()
        require(
            len(sheets) == 1,
            f"its sheets are {', '.join(map(repr, filled))}. Choose one with {file.prefix}sheet=NAME.",
        )
        cells = pd.read_excel(book, sheets[0], header=None, dtype=object, na_filter=False)
    _check_size(*cells.shape)
    return cells.set_axis(cells.index + 1)


def _json_lines(text: str) -> pd.DataFrame:
    """Read a JSON object from each line. Numbers keep their spelling; lists and records count as empty."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    lines = text.split("\n")
    columns: dict[str, list[object]] = {}
    for number, line in enumerate(lines, 1):
        try:
            record = decode(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"row {number} is not a JSON object. Give each line one whole object.")
        for key, value in record.items():
            if key not in columns:
                _check_size(len(lines), len(columns) + 1)
                columns[key] = [key, *[""] * len(lines)]
            if isinstance(value, str | bool):
                columns[key][number] = value
    return pd.DataFrame(dict(enumerate(columns.values())), dtype=object)


def _decoded(file: TableFile) -> str:
    try:
        text = Path(file.path).read_text(file.encoding)
    except UnicodeError:
        raise UserError(
            f"it is not {file.encoding.removesuffix('-sig').upper()} text. Save it as CSV in UTF-8, or name "
            f"its encoding, as in {file.prefix}encoding=cp1252 or {file.prefix}encoding=utf-16."
        ) from None
    # Joined files have a byte-order mark each, and some databases pad with NULs.
    return text.replace("\ufeff", "").replace("\0", "")


def is_spaced_list(file: TableFile, is_whole: Callable[[str], bool]) -> bool:
    """Tell whether spaces separate the columns of a list. `is_whole` knows a name that has spaces."""
    top = _decoded(file).split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    lines = [line.strip() for line in top if line.strip()]
    # A comma may be part of a label, so it is the first separator in a line that counts.
    starts = [re.split(r"[\t,;|]", line)[0].strip() for line in lines]
    return 2 * sum(" " in start and not is_whole(start) for start in starts) > len(lines)


def _text(file: TableFile) -> pd.DataFrame:
    text = _decoded(file)
    try:
        return _split(text, SEPARATORS[file.separator or _separator(text, file.prefix)])
    except pd.errors.ParserError as error:
        raise UserError(
            f"{str(error).rpartition('error: ')[2].strip()}. "
            "Close any open quote, and quote the names that hold the separator."
        ) from None


def _separator(text: str, prefix: str) -> str:
    """Return the separator that splits most rows. A space could be in any name, so it must be asked for."""
    sample = "\n".join(text.lstrip("\n").split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    lines = re.sub(r'"[^"\t\n]*"', "quoted", sample).split("\n")
    splits = {
        name: sum(SEPARATORS[name] in line.strip(f"{SEPARATORS[name]} ") for line in lines)
        for name in ("tab", "comma", "semicolon", "pipe")
    }
    best = [name for name, count in splits.items() if count == max(splits.values())]
    require(
        len(best) == 1 or best[0] == "tab",
        f"its separator could be the {' or the '.join(best)}. Add "
        + " or ".join(f"{prefix}separator={name}" for name in best),
    )
    return best[0]


def _split(text: str, separator: str) -> pd.DataFrame:
    lines = text.split("\n")
    # Rows may differ in length, and pandas pads each to the number of names that it is given.
    width = min(max(line.count(separator) for line in lines) + 1, MAX_COLUMNS)
    _check_size(len(lines), width)
    if '"' in text:
        # A cell that goes on after its closing quote, as "Weird Al" songs does, was never a quoted one.
        inside = f'[^"{separator}\\n]'
        text = re.sub(
            rf'(?<![^{separator}\n]) *+"{inside}++" *+{inside}[^{separator}\n]*',
            lambda cell: '"' + cell[0].replace('"', '""') + '"',
            text,
        )
    try:
        return pd.read_csv(
            # pandas would take a first row of any width, however slowly, so the first is an empty one.
            io.StringIO(f"\n{text}"),
            sep=separator,
            header=None,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        require(f"Expected {MAX_COLUMNS} fields" not in str(error), TOO_WIDE)
        raise


def _check_size(rows: int, columns: int) -> None:
    require(columns <= MAX_COLUMNS, TOO_WIDE)
    require(
        rows * columns <= MAX_CELLS, f"it has more than the limit of {MAX_CELLS:,} cells. Use a part of it."
    )
