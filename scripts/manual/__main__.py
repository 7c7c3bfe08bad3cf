"""Rewrites the manual's generated text. Run it from the repository's root: `python -m scripts.manual`."""

import re
from functools import partial
from pathlib import Path

from scripts.honesty import honesty_table
from scripts.manual.conf_tables import experiments, recipes
from scripts.manual.reference import reference
from scripts.results.studies import STUDIES
from scripts.results.tables import claims_table, study_table

DOCS = Path(__file__).parents[2] / "docs"
TABLES = {"reference": reference, "experiments": experiments, "recipes": recipes, "claims": claims_table}
TABLES["honesty"] = honesty_table
TABLES |= {name: partial(study_table, name) for name in STUDIES}


def refreshed(page: str) -> str:
    """Return the page with the text between each `<!-- table:NAME -->` and `<!-- /table -->` made anew."""

    def block(match: re.Match[str]) -> str:
        return f"<!-- table:{match[1]} -->\n{TABLES[match[1]]()}\n<!-- /table -->"

    return re.sub(r"<!-- table:(\w+) -->.*?<!-- /table -->", block, page, flags=re.DOTALL)


def main() -> None:
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
