"""Plugins that are mistaken, and runs that need one."""

import json
import sys

import pytest
import torch

import hypexp
from hypexp.errors import UserError
from hypexp.runs.folder import RunFolder
from hypexp.training.loop import Trainer
from tests.cli import TINY, run_cli
from tests.registry.manual import CODE

SET = '@register.dataset("mine")\ndef mine(split):\n    return [{} for n in range(8)]\n'


def component(kind, parameters, result):
    return f'@register.{kind}("mine")\ndef mine({parameters}):\n    return {result}\n'


FLAT = component("backbone", "", "nn.Flatten()")
MISTAKES = [
    (FLAT + FLAT, "", ["name mine is taken twice", "my_parts.mine"]),
    (FLAT.replace('"mine"', '"lenet"'), "", ["name lenet is taken twice", "hypexp.models"]),
    (FLAT.replace('"mine"', '"resnet32"'), "", ["name resnet32 is taken twice"]),
    (FLAT.replace('"mine"', '"a,b"'), "", ["'a,b' cannot be typed"]),
    (FLAT.replace('("mine")', ""), "", ["needs a name"]),
    ("import absent_package", "", ["plugins=my_parts", "my_parts.py:4", "absent_package"]),
    ("def (", "", ["SyntaxError", "line 4"]),
    ("", "backbone=mine", ["backbone=mine is unknown", "plugins="]),
    ("", "dataset=mine", ["dataset=mine is unknown", "digits", "plugins="]),
    (
        component("backbone", "channels", "nn.Conv2d(channels, 4, 3)"),
        "backbone=mine",
        ["mine", "(2, 4, 6, 6)"],
    ),
    (component("backbone", "", "nn.Linear(5, 5)"), "backbone=mine", ["backbone mine failed", "(2, 1, 8, 8)"]),
    (component("backbone", "", "None"), "backbone=mine", ["backbone mine returned", "NoneType"]),
    (component("backbone", "", "1 / 0"), "backbone=mine", ["ZeroDivisionError", "my_parts.py:6"]),
    (component("backbone", "chans", "0"), "backbone=mine", ["needs model.chans=", "channels"]),
    (component("backbone", "width: int", "0"), "backbone=mine", ["needs model.width="]),
    (
        component("backbone", "width=3", "0"),
        "backbone=mine model.width=wide",
        ["model.width", "whole number"],
    ),
    (component("backbone", "width=3", "0"), "backbone=mine model.widht=1", ["Did you mean model.width"]),
    (component("backbone", "temperature=3.0", "0"), "backbone=mine", ["model.temperature is hypexp's own"]),
    (
        component("head", "in_features", "nn.Linear(in_features, 3)"),
        "model.head=mine",
        ["head mine", "(2, 10)"],
    ),
    (component("network", "", "nn.Flatten()"), "model=mine", ["network mine", "(2, 64)", "(2, 10)"]),
    (component("loss", "logits", "logits.mean()"), "loss=mine", ["loss mine", "each image's loss"]),
    (component("loss", "logits", "logits.oops"), "loss=mine", ["loss mine failed", "oops"]),
    (component("augmentation", "pixels", "pixels[:, 0]"), "dataset.augment=mine", ["augmentation mine"]),
    (
        component("augmentation", "picture", "3"),
        "dataset.augment=mine dataset.workers=0",
        ["mine", "PIL image"],
    ),
    (component("attack", "pixels", "pixels[0]"), "attack=mine", ["attack mine", "(1, 8, 8)"]),
    (component("attack", "pixels", "1 - pixels"), "attack=mine", ["attack mine", "beyond eps=0.1"]),
    (component("score", "logits", "logits"), "ood=default ood.sets=uniform ood.limit=9", ["score mine"]),
    (component("dataset", "split", "3"), "dataset=mine", ["dataset mine returned", "Dataset"]),
    (SET.format("torch.ones(1, 8, 8)"), "dataset=mine", ["train split of mine", "(image, label)"]),
    (SET.format("(torch.ones(64), n)"), "dataset=mine", ["mine has the shape (64,)"]),
    (SET.format("(torch.ones(8, 8, 3), n)"), "dataset=mine", ["8 channels"]),
    (SET.format("(torch.randn(1, 8, 8), n)"), "dataset=mine", ["has pixels from -", "[0, 1]"]),
    (SET.format("(torch.ones(8, 8), 'cat')"), "dataset=mine", ["'cat'", "whole number"]),
    (SET.format("(torch.ones(8, 8), n % 2 + (split == 'test'))"), "dataset=mine", ["label 2", "test split"]),
]


@pytest.mark.parametrize(("code", "words", "phrases"), MISTAKES, ids=[each[2][0] for each in MISTAKES])
def test_a_mistake_names_its_part(code, words, phrases, plugin, tmp_path):
    run_cli("train", plugin(code), *words.split(), *TINY, folder=tmp_path / "run").assert_refused(*phrases)


@pytest.mark.parametrize(
    ("name", "phrase"), [("absent", "neither in"), ("a/b", "neither a module"), ("json", "Rename")]
)
def test_a_plugin_that_cannot_be_found_is_named(name, phrase, plugin, tmp_path):
    (tmp_path / "json.py").touch()
    result = run_cli("train", f"plugins={name}")
    (tmp_path / "json.py").unlink()
    result.assert_refused(f"plugins={name}", phrase)


def test_several_plugins_are_a_list_even_in_a_sweep_and_may_be_files(plugin, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    plugin(FLAT, "elsewhere/nets")
    plugin(component("loss", "logits", "logits[:, 0]"), "losses")
    words = ("-m", "plugins=elsewhere/nets.py,losses", "backbone=mine", "loss=mine", "hydra.job.chdir=true")
    assert run_cli("train", *words, *TINY, folder=tmp_path / "sweep").code == 0
    assert [path.name for path in (tmp_path / "sweep").iterdir() if path.is_dir()] == ["0"]


def test_a_backbone_may_use_view_and_keep_some_weights_frozen(plugin, tmp_path):
    code = """
    @register.backbone("mine")
    class Net(nn.Module):
        def __init__(self, channels, depth: int = 3):
            super().__init__()
            self.conv = nn.Conv2d(channels, depth, 3).requires_grad_(False)
            nn.init.constant_(self.conv.weight, 0.5)

        def forward(self, images):
            return self.conv(images).view(len(images), -1)
    """
    assert (
        run_cli(
            "train", plugin(code), "backbone=mine", "dataset.channels=3", *TINY, folder=tmp_path / "run"
        ).code
        == 0
    )
    assert torch.equal(
        hypexp.load(tmp_path / "run").backbone.network.conv.weight, torch.full((3, 3, 3, 3), 0.5)
    )


def test_a_head_may_be_hyperbolic_and_a_loss_may_be_made_once(plugin, tmp_path):
    code = """
    @register.head("mine", recipe={"c": 0.25, "model.learn_c": True})
    class Distances(nn.Module):
        def __init__(self, in_features, num_classes, curvature):
            super().__init__()
            self.ball = PoincareBall(curvature)
            self.points = nn.Parameter(torch.randn(num_classes, in_features) / 9)

        def forward(self, tangents):
            return -self.ball.dist(self.ball.expmap0(tangents)[:, None], self.ball.expmap0(self.points))

    @register.loss("mine")
    def constant(info):
        return lambda logits: 0 * logits.sum(1) + len(info.classes)

    from hypexp.geometry import PoincareBall
    """
    results = run_cli(
        "train", plugin(code), "model=mine", "loss=mine", *TINY, folder=tmp_path / "run"
    ).results
    assert (results["geometry/c"], results["train/loss"]) == (0.25, 10)
    assert hypexp.load(tmp_path / "run").head.curvature.log_ratio is not None


def test_a_backbone_brings_its_preprocessing_unless_the_user_sets_it(plugin, tmp_path):
    own = '{"size": 6, "channels": 3, "mean": [0.1, 0.2, 0.3], "std": [1, 1, 1], "crop_fraction": 0.5}'
    words = plugin(FLAT.replace('"mine"', f'"mine", preprocessing=lambda name: {own}')), "backbone=mine"
    run_cli("train", *words, "dataset.size=4", *TINY, folder=tmp_path / "run")
    data = torch.load(tmp_path / "run" / "checkpoint.pt")["data"]
    assert (data["size"], data["mean"], data["crop_fraction"]) == (4, (0.1, 0.2, 0.3), 0.5)


@pytest.fixture
def my_parts(plugin):
    return plugin(CODE)


def test_opening_a_run_says_which_plugin_to_pass_and_imports_none(my_parts, tmp_path, forget_plugins):
    run = tmp_path / "run"
    trained = run_cli("train", my_parts, "backbone=my_net", "dataset=my_set", *TINY, folder=run).results
    forget_plugins()
    for words in (
        ("eval", f"run={run}"),
        ("attack", f"run={run}"),
        ("ood", f"run={run}"),
        ("train", f"resume={run}"),
    ):
        run_cli(*words).assert_refused("backbone my_net", "pass plugins=my_parts")
    with pytest.raises(UserError, match="plugins=my_parts"):
        hypexp.load(run)
    assert "my_parts" not in sys.modules
    assert (
        run_cli("eval", f"run={run}", my_parts, folder=tmp_path / "eval").results["test/loss"]
        == trained["test/loss"]
    )
    forget_plugins()
    assert hypexp.load(run, plugins="my_parts")(torch.rand(3, 1, 8, 8)).shape == (3, 10)


def test_what_only_training_used_is_not_asked_for(my_parts, tmp_path, forget_plugins):
    words = ("loss=my_focal", "dataset.augment=my_blend", "adversarial=my_noise")
    trained = run_cli("train", my_parts, *words, *TINY, folder=tmp_path / "run").results
    forget_plugins()
    assert (
        run_cli("eval", f"run={tmp_path / 'run'}", folder=tmp_path / "eval").results["test/loss"]
        == trained["test/loss"]
    )
    assert "my_parts" not in sys.modules


def test_a_run_with_random_components_resumes_exactly(my_parts, tmp_path, forget_plugins, monkeypatch):
    words = ("train", my_parts, "dataset=my_set", "backbone=my_net", "dataset.augment=[my_tilt,my_blend]")
    words += ("adversarial=my_noise", "dataset.workers=0", *TINY, "epochs=2")
    whole, save = run_cli(*words, folder=tmp_path / "whole").results, Trainer._save

    def interrupt(trainer):
        save(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", interrupt)
        advice = run_cli(*words, folder=tmp_path / "run").out.rpartition("with: hypexp ")[2]
    forget_plugins()
    assert run_cli(*advice.split()).code == 0
    assert RunFolder(tmp_path / "run").results["test/loss"] == whole["test/loss"]
    assert json.loads((tmp_path / "run" / "run.json").read_text())["parts"][0]["module"] == "my_parts"
