"""Every classifier experiment, over its whole grid, on a few made-up images."""

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure
from PIL import Image

from hypexp import registry
from hypexp.analysis.experiments import experiments
from hypexp.config.plain import flatten
from hypexp.models import PoincareResNet
from hypexp.text import listed
from tests.cli import run_cli
from tests.report.made_up import report_on

HYBRID = ("backbone=lenet",)
RESNET = ("model.depth=8",)
ATTACK = ("attack.limit=4",)
AUDIT = ("attack.audit_limit=2", "attack.audit_steps=1", "attack.audit_queries=1")
OOD = ("ood.sets=[gaussian]", "ood.limit=8", "ood.repeats=1", "ood.bank=0")

# What makes each tiny, its jobs for one seed, what its report should find varied, and a table it must have.
EXPERIMENTS = {
    "clip_radius": ((), 8, "r", "results"),
    "temperature": ((), 14, "model, model.embedding_dim, model.temperature", "differences"),
    "vanishing_gradient": ((), 4, "model, model.riemannian_gradient", "geometry"),
    "adversarial_training": ((*ATTACK, *AUDIT), 3, "model", "audit"),
    "ood_cifar": ((*HYBRID, *OOD), 6, "model", "ood_energy"),
    "norm_penalty": (HYBRID, 10, "model, model.norm_penalty", "search"),
    "accuracy_mnist": ((), 3, "model", "differences"),
    "accuracy_cifar": (HYBRID, 6, "model", "differences"),
    "accuracy_imagenet": (HYBRID, 3, "model", "differences"),
    "fair_comparison": (("lr=0.01,0.1",), 24, "model, model.temperature, lr", "search"),
    "resnet_sizes": (RESNET, 9, "model, model.widths", "differences"),
    "resnet_fgsm": ((*RESNET, *ATTACK), 6, "model, statistics", "attack"),
    "resnet_ood": ((*RESNET, *OOD), 3, "model", "ood_energy"),
    "resnet_norm": (RESNET, 2, "model.norm", "differences"),
    "resnet_curvature": (RESNET, 9, "model.temperature, c", "results"),
}
ON_BOTH_CIFARS = ("ood_cifar", "norm_penalty", "accuracy_cifar")
EVERYDAY = ("vanishing_gradient",)
# The picture that shows each experiment's point, where that is not a row for each model.
PICTURES = {
    "clip_radius": "test_top1_by_r",
    "temperature": "test_top1_by_model_temperature",
    "vanishing_gradient": "geometry",
    "adversarial_training": "eps",
    "ood_cifar": "ood_histograms_energy",
    "norm_penalty": "val_top1_by_model_norm_penalty",
    "fair_comparison": "val_top1_by_model_temperature",
    "resnet_fgsm": "eps",
    "resnet_ood": "ood_roc_energy",
    "resnet_curvature": "test_top1_by_model_temperature",
}


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    root, generator = tmp_path_factory.mktemp("copies"), np.random.default_rng(0)
    classes = {
        name: registry.get("dataset", name).traits["classes"] for name in ("mnist", "cifar10", "cifar100")
    }
    for name, labels in (classes | {"imagenet": ("n01", "n02")}).items():
        for label in labels:
            for split, count in (("train", 2), ("val", 1)):
                (folder := root / name / split / label).mkdir(parents=True)
                for number in range(count):
                    pixels = generator.integers(256, size=(8, 8, 3), dtype=np.uint8)
                    Image.fromarray(pixels).save(folder / f"{number}.png")
    return root


def test_every_curvature_of_the_resnet_meets_the_others_at_one_cap_on_the_logits(pytestconfig):
    experiment = yaml.safe_load(
        (pytestconfig.rootpath / "conf/experiment/resnet_curvature.yaml").read_bytes()
    )
    grid = experiment["hydra"]["sweeper"]["params"]
    temperatures = np.array(grid["model.temperature"].split(","), float)
    for c in map(float, grid["c"].split(",")):
        head = PoincareResNet(depth=8, c=c).head.eval()
        # Features far along one filter, so that the projection to ten classes loses none of their length.
        cap = head(1e3 * head.linear.weight[:1]).norm().item()
        assert cap == pytest.approx(6.21 / 2 / c**0.5, rel=0.01)
        assert np.isclose(cap / temperatures, 9.8, rtol=0.02).any()


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name.startswith("resnet_")])
def test_the_resnets_experiments_keep_the_papers_recipe(name):
    config = flatten(yaml.safe_load(run_cli("train", f"experiment={name}", "--cfg", "job").out))
    # The evaluation is ours, and the augmentation comes with the data set.
    ours = ("statistics", "ood.batches", "dataset.augment")
    paper = {key: value for key, value in experiments()[name].recipe.items() if key not in ours}
    assert {key: config[key] for key in paper} == paper and config["warmup"] == 0


def test_no_experiment_is_forgotten(pytestconfig):
    names = {path.stem for path in (pytestconfig.rootpath / "conf" / "experiment").glob("*.yaml")}
    assert names == {*EXPERIMENTS, "wordnet", "taxonomy"}
    assert set(experiments()) <= names


@pytest.mark.parametrize(
    "name", [name if name in EVERYDAY else pytest.param(name, marks=pytest.mark.slow) for name in EXPERIMENTS]
)
def test_it_runs_and_its_report_finds_what_it_varied(name, copies, tmp_path):
    words, jobs, varied, table = EXPERIMENTS[name]
    tiny = ("seed=0", "epochs=1", "dataset.size=8", "dataset.workers=0", "device=cpu")
    data = f"dataset.path='{copies}/${{dataset.name}}'"
    with pytest.MonkeyPatch.context() as patch:
        # Rendering each job's own pictures would be most of this test's time.
        patch.setattr(Figure, "savefig", lambda *args, **kwargs: None)
        result = run_cli("train", "-m", f"experiment={name}", data, *tiny, *words, folder=tmp_path)
    assert result.code == 0, result.out
    report = report_on(tmp_path)
    assert (report.title, len(report.runs.rows), report.left_out) == (name, jobs, None)
    assert len(report.chapters) == (2 if name in ON_BOTH_CIFARS else 1)
    for chapter in report.chapters:
        assert f"runs differ in {listed(varied.split(', '))}." in chapter.notes[0]
        assert table in [each.name for each in chapter.tables]
        (picture,) = (each for each in chapter.pictures if each.name == PICTURES.get(name, "models"))
        with Image.open(picture.save(tmp_path / "picture")) as image:
            red, green, blue = np.asarray(image.convert("RGB"), int).reshape(-1, 3).T
        # Axes and labels are grey, so only data gives a picture any colour.
        assert (np.ptp([red, green, blue], axis=0) > 50).sum() > 100
