"""Every setting that a refusal advises works when it is typed as printed, on the files that caused it."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from hypexp.config.data import DatasetSettings
from hypexp.config.plain import from_plain
from hypexp.data.interface import NO_HASHES
from hypexp.data.splits import load_splits
from hypexp.errors import UserError
from tests.cli import run_cli
from tests.data.helpers import SIZE, encode, noise, write
from tests.data.test_published_files import (
    ABC,
    ALL,
    DEEP_WEEDS,
    GROCERY,
    HUB,
    NUMBERS,
    PLANES,
    TEST,
    TRAIN,
    WITH_SPLITS,
    X,
    Y,
    assert_read,
    by_split,
    images,
    npz,
    parquet,
    rows,
    table,
    workbook,
)

_SETTING = r"'(?:dataset|ood|images)[\w.]*=[^']+'|\b(?:dataset|ood|images)[\w.]*=(?:''|[^\s,]*[^\s,.])"
_BLANKS = ("COLUMN", "FOLDER", "NAME", "KEY", "PATH")
QUICK = f"model=euclidean backbone=lenet epochs=1 report=false dataset.size={SIZE} dataset.workers=0"


class Case(NamedTuple):
    files: dict
    typed: str
    blanks: str = ""  # what the user puts for a word in capitals. Advice with any other blank does not apply.
    untrue: str = ""  # advice that is offered on a condition which these files do not meet
    read: dict | None = None  # for `assert_read`, on the outcome of the advice at `right`
    right: int = 0
    parent: str = ""  # the settings of a run that the job starts from


def choices_in(message, case, words):
    """Return each run of settings in a message, as a shell would pass it on."""
    blanks = dict(word.split("=") for word in shlex.split(case.blanks))
    choices = []
    for advice in re.findall(rf"(?:{_SETTING})(?: (?:{_SETTING}))*", message):
        pairs = [word.split("=", 1) for word in shlex.split(advice)]
        if advice in case.untrue.split() or any(
            value in _BLANKS and key not in blanks for key, value in pairs
        ):
            continue
        choice = [f"{key}={blanks[key] if value in _BLANKS else value}" for key, value in pairs]
        if not {*choice} <= {*words}:  # A message may also quote what was typed.
            choices.append(choice)
    return choices


def follow_advice(attempt, case, words, rounds=2):
    """Return what each piece of advice leads to. A setting may lead to a question about another."""
    try:
        return [attempt(words)]
    except UserError as error:
        message = str(error)
    choices = choices_in(message, case, words)
    assert choices and rounds, (words, message)
    return [each for choice in choices for each in follow_advice(attempt, case, words + choice, rounds - 1)]


def check(attempt, case, words):
    with pytest.raises(UserError):
        attempt(words)
    return follow_advice(attempt, case, words)


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def lay_out(files):
        for name, content in files.items():
            write(Path(name), content.encode() if isinstance(content, str) else content)

    (tmp_path / "my pets").mkdir()
    monkeypatch.chdir(tmp_path / "my pets")
    return lay_out


@pytest.fixture
def command(tmp_path, data_dir):
    """Runs the command line, in a new folder each time, and raises its refusal."""

    def command(name, words):
        last = {word.partition("=")[0]: word for word in words}
        folder = tmp_path / f"run{len([*tmp_path.glob('run*')])}"
        result = run_cli(name, *last.values(), f"data_dir={data_dir}", folder=folder)
        assert "Traceback" not in result.out, result.out
        if result.code:
            raise UserError(result.out.partition("error: ")[2])
        return result

    return command


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def dark_images():
    return {f"{ABC[n % 3]}/{n}.png": encode(noise(n, (8, 8)).astype(np.uint16) * 16) for n in ALL}


CSV, TABLES, FOLDER = (
    f"dataset={each}"
    for each in ("table dataset.path=t.csv", "table dataset.path=.", "folder dataset.path=set")
)
ARRAYS = "dataset=arrays dataset.path=s.npz"
KEPT, DRAWN = {}, {"held_out": True}
PLAIN_TABLE = table("{n},{label}", "id,label")
CLASSES = images("set/{label}/{n}.png")
SPLITS = images("set/{split}/{label}/{n}.png")
NEW = images("new/{label}/{n}.png", range(30, 36))
MASKS = images("{label}/images/{n}.png") | {f"{name}/masks/0.png": encode(noise(name)) for name in ABC}
PATIENTS = "dataset.group_pattern='^(\\d+)'"
SECOND_SCANS = {f"later/{ABC[n % 3]}/{n}.png": encode(noise(n + 50)) for n in ALL}
TWO_HUBS = HUB | {"small/train-00000-of-00001.parquet": parquet([0])}

TRAINING = {
    # Columns
    "imagenette": Case(
        table("{n}.png,{label},a,{held}", "path,noisy_labels_0,noisy_labels_50,is_valid"),
        CSV,
        "dataset.label=noisy_labels_0",
        read=KEPT,
    ),
    "other words for the splits": Case(table("{n},{label},{usage}", "image,label,Usage"), CSV, read=KEPT),
    "a heading to quote": Case(table("{n},{label},{usage}", "image,label,used (for)"), CSV, read=KEPT),
    "numbered splits": Case(table("{n},{label},{number}", "image,label,partition"), CSV, read=DRAWN),
    "two split columns": Case(
        table("{n},{label},{split},{split}", "id,label,f0,f1"), CSV, "dataset.split=f1", read=KEPT
    ),
    "0/1 columns among others": Case(table("{n},x,{floats},1.0", "image,site,a,b,c,weight"), CSV, read=DRAWN),
    "0/1 columns with spaces": Case(table("{n},x,{hot}", "image,site,a 1,b 2,c 3"), CSV),
    "no such column of groups": Case(PLAIN_TABLE, f"{CSV} dataset.group=patient", read=DRAWN),
    "an unknown header": Case(
        table("{n},{label}", "Bild,Art"), CSV, untrue="dataset.header=false", read=DRAWN
    ),
    "a first row like a header": Case(
        images() | {"t.csv": "0,rare\n" + rows("{n},{label}", range(1, 12))},
        CSV,
        untrue="dataset.header=true",
    ),
    # Cells
    "spaces": Case(table("{n} {plane}"), CSV, read=DRAWN | {"classes": PLANES}),
    "two separators": Case(table("{n}.png,{label};x"), CSV, untrue="dataset.separator=semicolon"),
    **{
        encoding: Case(
            images() | {"t.csv": rows("{n},{label},é", header="id,label,note").encode(encoding)},
            CSV,
            untrue=f"dataset.encoding={other}",
            read=DRAWN,
        )
        for encoding, other in (("cp1252", "utf-16"), ("utf-16", "cp1252"))
    },
    "sheets": Case(
        images() | {"t.xlsx": workbook()},
        "dataset=table dataset.path=t.xlsx",
        "dataset.sheet=labels",
        read=DRAWN,
    ),
    # Rows
    "two classes in a row": Case(
        images(numbers=range(13)) | {"t.csv": rows("{n},{hot}", header="image,a,b,c") + "\n12,1,1,0"},
        CSV,
        read=DRAWN,
    ),
    "a cell that is no 0 or 1": Case(
        images(numbers=range(13)) | {"t.csv": rows("{n},{hot}", header="image,a,b,c") + "\n12,N/A,1,0"},
        CSV,
        read=DRAWN,
    ),
    "a missing file": Case(images() | {"t.csv": rows("{n},{label}", range(13), "id,label")}, CSV, read=DRAWN),
    "another column of images": Case(
        table("x{n},{n},{label}", "id,scan,label"), CSV, "dataset.image=scan", read=DRAWN
    ),
    **{
        f"{len(numbers)} names that fit two files": Case(
            within("a", images()) | images("b/{n}.png", numbers) | {"t.csv": PLAIN_TABLE["t.csv"]},
            CSV,
            "dataset.root=a",
            read=DRAWN,
        )
        for numbers in (ALL, [0, 1])
    },
    # Files
    "keys": Case(
        {"s.npz": npz(arr_0=X, arr_1=Y, classes=ABC)},
        ARRAYS,
        "dataset.image=arr_0 dataset.label=arr_1",
        read=DRAWN,
    ),
    "arrays as a table": Case(
        {"s.npz": npz(x=X, y=Y, classes=ABC)}, "dataset=table dataset.path=s.npz", read=DRAWN
    ),
    "deep weeds' labels": Case(
        DEEP_WEEDS, "dataset=table dataset.path=labels", "dataset.root=images", read=KEPT
    ),
    "deep weeds' repository": Case(DEEP_WEEDS, TABLES, read=KEPT),
    "two configurations": Case(TWO_HUBS, TABLES, read=KEPT),
    "several lists": Case(
        WITH_SPLITS["aircraft"][0] | by_split("images_{}.txt", "{n}"), TABLES, read={"classes": PLANES}
    ),
    "a missing shard": Case({"train-00000-of-00002.parquet": parquet(ALL)}, TABLES, read=DRAWN),
    "dark images": Case(within("set", dark_images()), FOLDER),
    "too few bits": Case(within("set", dark_images()), f"{FOLDER} dataset.bit_depth=10"),
    # Folders
    "no folder": Case(CLASSES, "dataset=folder dataset.path=gone", "dataset.path=set", read=DRAWN),
    "no imagenet": Case(SPLITS, "dataset=imagenet dataset.augment=none", "dataset.path=set", read=KEPT),
    "no tiny imagenet": Case(
        images("set/train/{label}/{n}.png", TRAIN)
        | images("set/val/{label}/{n}.png", TEST)
        | {"set/wnids.txt": ""},
        "dataset=tiny_imagenet",
        "dataset.path=set",
        read=KEPT,
    ),
    "a copy with some classes": Case(
        images("set/{split}/{number}/{n}.png"), "dataset=mnist dataset.path=set"
    ),
    "masks in each class": Case(within("set", MASKS), FOLDER, read=DRAWN),
    "masks beside images and a table": Case(
        within("set", images("images/{n}.png") | {"t.csv": PLAIN_TABLE["t.csv"]})
        | images("set/masks/{n}_mask.png", range(20, 24)),
        FOLDER,
        read=DRAWN,
        right=-1,
    ),
    "grocery store as a folder": Case(
        within("set", GROCERY | images("train/Vegetables/{label}/{n}.png", range(20, 22))),
        FOLDER,
        read={"classes": NUMBERS},
        right=-1,
    ),
    **{
        f"{name} as a folder": Case(within("set", files), FOLDER, read={"classes": classes})
        for name, (files, classes) in WITH_SPLITS.items()
        if name != "grocery store"
    },
    # Labels and classes
    "labels alike": Case(CLASSES | images("set/ab/{n}.png", [20]) | images("set/AB/{n}.png", [21]), FOLDER),
    "labels of one image": Case(
        images() | {"t.csv": rows("{n},x{n}", range(9), "id,label") + "\n9,a\n10,a"}, CSV
    ),
    "copies with two labels": Case(CLASSES | images("set/all/{n}.png"), FOLDER),
    "only such copies to test": Case(
        images("set/train/{label}/{n}.png")
        | images("set/test/a/{n}.png", [20])
        | images("set/test/b/{n}.png", [20]),
        FOLDER,
    ),
    "too many classes": Case(CLASSES, f"{FOLDER} dataset.classes=4", read=DRAWN),
    # Groups
    "no group in a name": Case(CLASSES, f"{FOLDER} dataset.group_pattern=q", read=DRAWN),
    "no regular expression": Case(
        images("set/{label}/{n}_0.png"), f"{FOLDER} dataset.group_pattern=*_", read=DRAWN
    ),
    "groups twice": Case(
        table("{n},{label},{n}", "id,label,eye"),
        f"{CSV} dataset.group=eye dataset.group_pattern=p",
        read=DRAWN,
    ),
    "no names": Case({"s.npz": npz(x=X, y=Y, classes=ABC)}, f"{ARRAYS} dataset.group_pattern=p", read=DRAWN),
    # Splits
    "folds and a test split": Case(SPLITS, f"{FOLDER} dataset.folds=3 dataset.fold=1", read=KEPT),
    "an empty fold": Case(CLASSES, f"{FOLDER} dataset.folds=20 dataset.fold=19", read=DRAWN),
    "one group to test on": Case(CLASSES, f"{FOLDER} dataset.group_pattern=png"),
    "too few to validate on": Case(
        images("set/{split}/{label}/{n}.png", range(6, 12)), f"{FOLDER} dataset.val_fraction=0.5"
    ),
    "too low a limit": Case(SPLITS, f"{FOLDER} dataset.val_fraction=0.5 dataset.limit=3"),
    "two kinds of validation": Case(
        SPLITS | NEW, f"{FOLDER} dataset.val_fraction=0.5 dataset.val_path=new", read=KEPT
    ),
    **{
        f"copies as {split}": Case(
            SPLITS | NEW | images("copies/{label}/{n}.png", TRAIN),
            f"{FOLDER} dataset.{split}_path=copies",
            f"dataset.{split}_path=new",
        )
        for split in ("val", "test")
    },
    "a test table with other headings": Case(
        CLASSES
        | images("{n}.png", range(30, 36))
        | {"t.csv": rows("{n},{label},x", range(30, 36), "id,Art,Ort")},
        f"{FOLDER} dataset.test_path=t.csv",
        "dataset.label=Art",
    ),
    "a test table below its path": Case(
        CLASSES
        | images("new/images/{n}.png", range(30, 36))
        | {"new/t.csv": rows("{n},{label}", range(30, 36), "id,label")},
        f"{FOLDER} dataset.test_path=new",
    ),
    "two configurations to test on": Case(
        images("set/{label}/{n}.png", TRAIN) | within("hub", TWO_HUBS),
        f"{FOLDER} dataset.test_path=hub",
        read=KEPT,
    ),
    # Fine-tuning
    "seen images to draw": Case(
        CLASSES | NEW, FOLDER, "dataset.test_path=new", parent=f"{FOLDER} dataset.test_fraction=0"
    ),
    "seen images to validate on": Case(
        SPLITS | NEW, f"{FOLDER} dataset.val_fraction=0.5", "dataset.val_path=new", parent=FOLDER
    ),
    "seen images to test on": Case(
        SPLITS | NEW,
        FOLDER,
        "dataset.test_path=new",
        parent="dataset=folder dataset.path=set/test dataset.test_path=new",
    ),
    "seen groups": Case(
        CLASSES | SECOND_SCANS | NEW,
        f"dataset=folder dataset.path=later {PATIENTS}",
        "dataset.test_path=new",
        parent=f"{FOLDER} {PATIENTS} dataset.test_fraction=0",
    ),
}


@pytest.mark.parametrize("name", TRAINING)
def test_advice_leads_to_the_right_images(lay_out, data_dir, name):
    case, parser = TRAINING[name], OverridesParser.create()

    def load(words, seen=NO_HASHES):
        settings = {"size": SIZE, "workers": 0}
        for key, _, value in (word.partition("=") for word in words):
            is_text = key.endswith(("path", "pattern")) and value  # The command line quotes these itself.
            settings[key.partition(".")[2] or "name"] = (
                value if is_text else parser.parse_override(f"key={value}").value()
            )
        return load_splits(from_plain(DatasetSettings, settings), data_dir, "cpu", seen=seen)

    lay_out(case.files)
    seen = load(shlex.split(case.parent)).history.trained if case.parent else NO_HASHES
    outcomes = check(lambda words: load(words, seen), case, shlex.split(case.typed))
    if case.read is not None:
        assert_read(outcomes[case.right], **case.read)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING)
def test_advice_works_on_the_command_line(lay_out, command, name):
    case = TRAINING[name]
    lay_out(case.files)
    words = shlex.split(f"{QUICK} {case.typed}")
    if case.parent:
        words.append(f"init={command('train', shlex.split(f'{QUICK} {case.parent}')).folder}")
    assert check(lambda words: command("train", words), case, words)


SCORING = "ood ood=folder ood.scores=msp ood.repeats=1"
ODD_TABLE = images() | {"t.csv": rows("{n},x,{label}", header="Bild,Ort,Art")}
# The run has trained on other images of the same classes, at "own".
LATER = {
    "eval: own images": Case(NEW, "eval dataset.path=own", "dataset.path=new"),
    "eval: own images by test_path": Case(NEW, "eval dataset.test_path=own", "dataset.test_path=new"),
    "eval: own groups": Case(
        {f"set/{ABC[n % 3]}/{n}.png": encode(noise(n + 99)) for n in range(40, 46)}, "eval dataset.path=set"
    ),
    "eval: masks": Case(within("set", MASKS), "eval dataset.path=set"),
    "eval: a table below the path": Case(
        images("set/images/{n}.png") | {"set/t.csv": PLAIN_TABLE["t.csv"]}, "eval dataset.path=set"
    ),
    "eval: columns": Case(
        ODD_TABLE, "eval dataset.path=t.csv", "dataset.image=Bild dataset.label=Art", "dataset.header=false"
    ),
    "eval: a split column": Case(
        table("{n},{label},{usage}", "image,label,Usage"), "eval dataset.path=t.csv"
    ),
    "eval: several sets": Case(DEEP_WEEDS, "eval dataset.path=labels", "dataset.root=images"),
    "eval: keys and no names": Case(
        {"s.npz": npz(arr_0=X, arr_1=Y, classes=ABC)},
        "eval dataset.path=s.npz dataset.group_pattern=",
        "dataset.image=arr_0 dataset.label=arr_1",
    ),
    "eval: no names": Case({"s.npz": npz(x=X, y=Y, classes=ABC)}, "eval dataset.path=s.npz"),
    "ood: a missing file": Case(
        images() | {"t.csv": rows("{n}", range(13), "id")}, f"{SCORING} ood.path=t.csv"
    ),
    "ood: a split column": Case(table("{n},{usage}", "image,Usage"), f"{SCORING} ood.path=t.csv"),
    "ood: two configurations": Case(within("hub", TWO_HUBS), f"{SCORING} ood.path=hub"),
    "ood: a missing shard": Case(
        {"hub/test-00000-of-00002.parquet": parquet(ALL)}, f"{SCORING} ood.path=hub"
    ),
    "predict: columns": Case(ODD_TABLE, "predict images=t.csv", "dataset.image=Bild", "dataset.header=false"),
    "predict: two configurations": Case(within("hub", TWO_HUBS), "predict images=hub"),
}


@pytest.fixture
def on_a_run(lay_out, command):
    """Runs a command on a run that has trained on class folders, and on every image in them."""
    lay_out(images("own/{label}/{n}.png", range(40, 46)))
    run = command(
        "train", shlex.split(f"{QUICK} dataset=folder dataset.path=own dataset.test_fraction=0 {PATIENTS}")
    )
    if_ood = {"ood": ["dataset.path=own", "dataset.allow_leaks=true"]}
    return lambda name, words: command(name, [f"run={run.folder}", *if_ood.get(name, []), *words])


@pytest.mark.slow
@pytest.mark.parametrize("name", LATER)
def test_advice_works_in_the_commands_on_a_saved_run(lay_out, on_a_run, name):
    case = LATER[name]
    lay_out(case.files)
    command, *words = shlex.split(case.typed)
    assert check(lambda words: on_a_run(command, words), case, words)


def test_a_run_on_class_folders_is_evaluated_on_a_folder_of_tables(lay_out, on_a_run):
    for name in ("roboflow", "json lines"):
        lay_out(within(name, WITH_SPLITS[name][0]))
        results = on_a_run("eval", [f"dataset.path={name}"]).results
        assert results["data/test_count"] == len(TEST) and results["data/source"].startswith("table at ")
