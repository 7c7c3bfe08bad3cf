"""The code and the commands of docs/extending.md."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(language, page="extending.md"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


CODE = "\n\n".join(blocks("python"))
COMMANDS = [shlex.split(line)[1:] for block in blocks("sh") for line in block.splitlines()]
