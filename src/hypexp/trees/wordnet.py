"""WordNet's nouns, linked by hypernymy and instance hypernymy, and named as in `dog.n.01`."""

from collections.abc import Iterator
from pathlib import Path

from hypexp.data.datasets.download import Download, fetch_folder
from hypexp.errors import UserError

SYSTEM_FOLDER = Path("/usr/share/wordnet")  # Debian's and Ubuntu's wordnet-base
RELEASE = "WordNet-3.0"
DOWNLOAD = Download(
    f"https://wordnetcode.princeton.edu/3.0/{RELEASE}.tar.bz2", "89b4db7c6840ce69a8e315a3f83d996b"
)
MAMMAL = "mammal.n.01"
UPWARD_POINTERS = ("@", "@i")


def database_in(folder: Path) -> Path | None:
    """Return the folder itself or its `dict`, whichever holds the nouns."""
    for each in (folder, folder / "dict"):
        if (each / "data.noun").is_file() and (each / "index.noun").is_file():
            return each
    return None


def find_database(path: str | None, data_dir: Path, key: str) -> Path:
    if path:
        return require_database(Path(path), key)
    found = database_in(data_dir / RELEASE) or database_in(SYSTEM_FOLDER)
    return found or require_database(fetch_folder(DOWNLOAD, data_dir / RELEASE), key)


def require_database(folder: Path, key: str) -> Path:
    if found := database_in(folder):
        return found
    raise UserError(
        f"{folder} is not a WordNet folder with data.noun and index.noun. "
        f"Point {key}.path at one, or add {key}=file to read a table."
    )


def read_nouns(database: Path) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Return the name of each id, such as n02084071, and the links from child to parent."""
    try:
        senses = {fields[0]: fields[-int(fields[2]) :] for fields in _records(database / "index.noun")}
        names, links = {}, []
        for offset, _, _, word_count, *rest in _records(database / "data.noun"):
            lemma = rest[0].lower()
            names[offset] = f"{lemma}.n.{senses[lemma].index(offset) + 1:02d}"
            pointers = rest[2 * int(word_count, 16) + 1 :]
            links += [
                (offset, target)
                for symbol, target in zip(pointers[::4], pointers[1::4], strict=True)
                if symbol in UPWARD_POINTERS
            ]
        if not links or any(offset not in names for each in senses.values() for offset in each):
            raise ValueError("synsets are missing")
        ids = {f"n{offset}": name for offset, name in names.items()}
        return ids, [(names[child], names[parent]) for child, parent in links]
    except (LookupError, ValueError) as error:
        raise UserError(f"The WordNet files in {database} are cut short or damaged. Replace them.") from error


def links_under(root: str, links: list[tuple[str, str]]) -> list[tuple[str, str]]:
    children: dict[str, list[str]] = {}
    for child, parent in links:
        children.setdefault(parent, []).append(child)
    if root not in children:
        raise UserError(f"This WordNet has nothing under {root}. Point hierarchy.path at WordNet 3.0.")
    kept, waiting = [], [root]
    while waiting:
        parent = waiting.pop()
        below = children.pop(parent, [])
        kept += [(child, parent) for child in below]
        waiting += below
    return kept


def _records(path: Path) -> Iterator[list[str]]:
    """Return the fields of each line, without the licence (indented) or the gloss (after a bar)."""
    text = path.read_text(encoding="utf-8")
    if not text.endswith("\n"):
        raise ValueError("the last line is incomplete")
    return (line.partition("|")[0].split() for line in text.splitlines() if line[:1].strip())
