"""Tables of what the files in conf/ say."""

import math
import re

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser

from hypexp.config.reference import as_typed
from hypexp.jobs.catalogue import CONF
from hypexp.jobs.choices import store_choices
from scripts.markdown import table

RECIPES = (
    "dataset=digits", "dataset=mnist", "dataset=mnist model=vanilla_hnn", "dataset=cifar10",
    "dataset=imagenet", "dataset=folder", "dataset=folder backbone=resnet20", "dataset=cifar10 recipe=fast",
    "dataset=cifar10 model=poincare_resnet",
    "model=poincare_resnet recipe=authors", "recipe=frozen",
)  # fmt: skip
RECIPE_KEYS = ("backbone", "epochs", "batch_size", "optimizer", "lr", "weight_decay", "schedule")


def recipes() -> str:
    store_choices("train")
    rows = []
    with initialize_config_dir(str(CONF), version_base="1.3"):
        for words in RECIPES:
            config = compose("train", words.split())
            keys = RECIPE_KEYS[1:] if words.startswith("recipe=") else RECIPE_KEYS
            cells = [as_typed(config[key]) if key in keys and config[key] else "" for key in RECIPE_KEYS]
            rows.append([f"`{words}`", *cells])
    return table(["With", *(f"`{key}`" for key in RECIPE_KEYS)], rows)


def experiments() -> str:
    """Return the table of experiments. Each is described by the first sentence of its file."""
    rows = []
    for path in sorted((CONF / "experiment").glob("*.yaml")):
        text = path.read_text(encoding="utf-8")
        comment = " ".join(re.findall(r"(?m)^# (?!@)(.*)", text))
        grid = yaml.safe_load(text)["hydra"]["sweeper"]["params"]
        sweeps = OverridesParser.create().parse_overrides([f"{key}={each}" for key, each in grid.items()])
        jobs = math.prod(len([*sweep.sweep_iterator()]) for sweep in sweeps)
        rows.append([f"`{path.stem}`", re.split(r"(?<=\.) ", comment)[0], str(jobs)])
    return table(["`experiment=`", "Measures", "Jobs"], rows)
