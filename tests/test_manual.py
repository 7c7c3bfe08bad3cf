"""The manual says what the settings say, and its links lead somewhere."""

import re

import pytest

from hypexp.jobs.catalogue import COMMANDS
from scripts.manual.__main__ import DOCS, refreshed
from scripts.manual.defaults import declared_defaults, with_defaults

PAGES = {path: path.read_text(encoding="utf-8") for path in [DOCS.parent / "README.md", *DOCS.glob("*.md")]}


def test_the_generated_parts_are_up_to_date():
    stale = [path.name for path, page in PAGES.items() if refreshed(page) != page]
    assert stale == [], "Run `python -m scripts.manual`."


def test_a_default_is_corrected_and_an_unknown_setting_is_caught():
    table = "| Setting and default | Meaning |\n|---|---|\n| `c=3`, `model.widths=`, `lr` | Not `r=5`. |\n"
    assert with_defaults(table).endswith("| `c=1`, `model.widths=[8,16,32]`, `lr` | Not `r=5`. |\n")
    with pytest.raises(KeyError, match="rate"):
        with_defaults(table.replace("lr", "rate"))


def test_every_setting_is_named():
    words = {*re.findall(r"\w+", " ".join(re.findall(r"`+[^`]+`+", " ".join(PAGES.values()))))}
    keys = {key for command in COMMANDS.values() for key in declared_defaults(command.schema)}
    assert {key for key in keys if key.rpartition(".")[2] not in words} == set()


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", PAGES[path])
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for path, page in PAGES.items():
        for link in re.findall(r'(?:\]\(|src=")(?!https:)([^)"]+)', page):
            file, _, anchor = link.partition("#")
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {link}")
    assert broken == []
