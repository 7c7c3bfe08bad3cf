"""The manual's generated text is current, its links resolve, and hypexp accepts its commands."""

import re
import shlex
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import OmegaConf

from hypexp import UserError
from hypexp.config.plain import from_plain
from hypexp.config.reference import describe_settings
from hypexp.jobs.catalogue import COMMANDS, require_command
from hypexp.jobs.hydra_session import hydra_session
from hypexp.jobs.launch import Launch
from hypexp.running import explaining_mistakes
from scripts.manual.__main__ import DOCS, refreshed

ROOT = DOCS.parent
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])}
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def test_the_generated_text_is_current():
    stale = [path.name for path, page in PAGES.items() if refreshed(page) != page]
    assert stale == [], "Run `python -m scripts.manual`."


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_explains_every_setting_by_its_full_key(command):
    sections = dict(re.findall(r"(?ms)^## hypexp (\w+)\n(.*?)(?=^## |\Z)", PAGES[DOCS / "reference.md"]))
    section = sections[command]
    if "every other setting" in section:
        section += sections["train"]
    for key, setting in describe_settings(COMMANDS[command].schema).items():
        assert setting.text, f"{key} has no explanation."
        row = rf"(?m)^\| `{re.escape(key)}` \|[^|]*\| {re.escape(setting.text)} \|$"
        is_shared = f"`{key}`" in section.partition("It also takes")[2] and re.search(row, sections["train"])
        assert re.search(row, section) or is_shared, key


def leads_somewhere(link, page):
    file, _, anchor = link.partition("#")
    target = (page.parent / file).resolve() if file else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", CODE_BLOCK.sub("", target.read_text(encoding="utf-8")))
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    assert not leads_somewhere("data.md#no-such-heading", DOCS / "compare.md")
    broken = [
        f"{path.name}: {link}"
        for path, page in PAGES.items()
        for link in re.findall(r'(?:\]\(|src=")(?!https:)([^)"]+)', CODE_BLOCK.sub("", page))
        if not leads_somewhere(link, path)
    ]
    assert broken == []


def test_every_page_that_the_source_names_exists():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("conf/**/*.yaml"), *ROOT.glob("scripts/**/*.py")]
    text = "\n".join(path.read_text(encoding="utf-8") for path in sources)
    links = set(re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text))
    assert links
    assert {link for link in links if not leads_somewhere(link, ROOT / "README.md")} == set()


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"docs/([\w-]+\.md)", PAGES[ROOT / "README.md"]))
    assert linked == {path.name for path in DOCS.glob("*.md")}


def test_each_page_with_python_examples_has_a_test_that_runs_them():
    tests = {
        "evaluation.md": "test_evaluate.py",
        "extending.md": "registry/manual.py",
        "python-api.md": "test_python_api.py",
        "your-images.md": "test_your_images.py",
    }
    assert {path.name for path, page in PAGES.items() if "```python" in page} == set(tests)
    for page, test in tests.items():
        assert page in (Path(__file__).parent / test).read_text(encoding="utf-8")


def commands_in(page):
    """Return the `hypexp` commands of a page's shell blocks, and those with settings in its prose."""
    shell = "".join(code for language, code in CODE_BLOCK.findall(page) if language == "sh")
    lines = re.findall(r"(?m)(?:^|--no-python )hypexp (.*)", shell.replace("\\\n", ""))
    lines += re.findall(r"`hypexp ([a-z]+ [^`]*=[^`]*)`", CODE_BLOCK.sub("", page))
    return [shlex.join(shlex.split(line, comments=True)) for line in lines]


def first_job(overrides):
    """Return the overrides with each swept setting at its first value."""
    words = []
    for override in OverridesParser.create().parse_overrides(overrides):
        word = override.input_line
        if override.is_interval_sweep():
            word = f"{override.get_key_element()}={override.value().start}"
        elif override.is_sweep_override():
            word = f"{override.get_key_element()}={next(override.sweep_string_iterator())}"
        words.append(word)
    return words


def validate(line):
    """Compose a command's settings and validate them, without reading any run or data."""
    command, *words = shlex.split(line)
    require_command(command)
    launch = Launch(command, tuple(words), command)
    with explaining_mistakes(command), hydra_session(launch) as (hydra, arguments):
        overrides = first_job(arguments.overrides) if arguments.multirun else arguments.overrides
        composed = hydra.compose_config(command, overrides, RunMode.RUN)
        composed = OmegaConf.masked_copy(composed, [key for key in composed if key != "hydra"])
        from_plain(COMMANDS[command].schema, OmegaConf.to_container(composed, resolve=True))


# tests/registry/test_manual.py runs the commands of extending.md, with their plugin.
LINES = {line for path, page in PAGES.items() if path.name != "extending.md" for line in commands_in(page)}


@pytest.mark.parametrize("line", sorted(LINES - {"train -m experiment=NAME"}))
def test_hypexp_accepts_the_command(line):
    # Optuna's sweeper is not installed with hypexp, so its own settings cannot be composed.
    validate(re.sub(r"hydra[./]sweeper\S+", "", line))


@pytest.mark.parametrize(
    "line", ["fit", "train epoch=3", "train model=nothing", "train r=-1", "train r=1,2", "train -m lr=-1,1"]
)
def test_a_wrong_command_would_be_noticed(line):
    (found,) = commands_in(f"```sh\nhypexp {line}  # a remark\n```")
    with pytest.raises(UserError):
        validate(found)
