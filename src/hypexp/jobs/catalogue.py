"""The commands: what each does, and where its settings and code are. It needs only the standard library."""

from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from hypexp.config.location import CONF as CONF
from hypexp.errors import UserError


class Command(NamedTuple):
    summary: str
    module_name: str  # under hypexp
    schema_name: str  # under hypexp.config
    groups: tuple[str, ...]
    settings: tuple[str, ...]  # those that its help explains
    examples: tuple[str, ...]
    logged: bool = True  # whether it gets a W&B run
    parallel: bool = False  # whether it can share its work between ranks

    @property
    def module(self) -> ModuleType:
        return import_module(f"hypexp.{self.module_name}")

    @property
    def schema(self) -> type:
        module, _, name = self.schema_name.rpartition(".")
        return getattr(import_module(f"hypexp.config.{module}"), name)


# The settings that choose a file in conf/, or a component, together with its own settings.
GROUPS = {
    "dataset": "The images, with a recipe that suits them.",
    "model": "The network and its head.",
    "recipe": "Training settings to use in place of the data set's.",
    "taxonomy": "A tree over the classes.",
    "loss": "What training minimises.",
    "attack": "An attack on the test images.",
    "adversarial": "An attack on every training batch.",
    "ood": "Where the unfamiliar images come from.",
    "fewshot": "Episodes with a few labelled images of classes that training left out.",
    "retrieval": "A search for images of the same class, among classes that training left out.",
    "experiment": "The settings of a paper's experiment. Add -m to run all of its jobs.",
    "hierarchy": "The graph to embed.",
    "geometry": "The space to embed it in.",
}
_TRAINING = (
    "dataset", "taxonomy", "model", "recipe", "loss", "attack", "adversarial", "ood", "fewshot", "retrieval",
    "experiment",
)  # fmt: skip

COMMANDS = {
    "compare": Command(
        "Tune every model alike, say whether they differ, and train the one to use.",
        "compare.driver",
        "compare.CompareConfig",
        _TRAINING,
        (
            "models", "baseline", "primary", "margin", "metrics", "folds", "seeds", "trials", "search",
            "dataset", "dataset.path", "backbone", "epochs", "attack", "ood", "resume",
        ),
        (
            "dataset=folder dataset.path=my_images",
            "dataset=folder dataset.path=my_images backbone=airbench",
            "'models=[clipped_euclidean,clipped_hnn c=0.1]' attack=pgd ood=default",
            "-m dataset=folder dataset.path=my_images dataset.shots=2,5,20",
            "resume=RUN seeds=10",
        ),
    ),
    "train": Command(
        "Train a classifier; optionally attack it and score it on unfamiliar images.",
        "commands.train",
        "train.TrainConfig",
        _TRAINING,
        (
            "dataset", "dataset.path", "dataset.val_fraction", "model", "backbone", "r", "c", "epochs",
            "lr", "batch_size", "seed", "init", "attack", "ood", "resume",
        ),
        (
            "model=clipped_hnn r=1.0",
            "model=poincare_resnet dataset=cifar10 epochs=100",
            "dataset=folder dataset.path=my_images",
            "init=RUN dataset=folder dataset.path=other_images",
            "dataset=mnist attack=fgsm eps=0.1 ood=default",
            "-m model=euclidean,vanilla_hnn,clipped_hnn seed=0,1,2",
            "dataset=omniglot loss=prototypical",
            "-m experiment=clip_radius",
            "resume=RUN",
        ),
        parallel=True,
    ),
    "eval": Command(
        "Measure a saved run's accuracy, on its own data or another copy.",
        "commands.eval",
        "taxonomy.EvalConfig",
        ("taxonomy", "fewshot", "retrieval"),
        (
            "run", "dataset.path", "taxonomy", "taxonomy.path", "fewshot", "retrieval", "statistics",
            "batch_size", "device",
        ),
        (
            "run=RUN",
            "run=RUN dataset.path=another_copy",
            "run=COMPARISON dataset.test_path=other_images all_models=true",
            "run=RUN fewshot=default retrieval=default",
            "run=RUN taxonomy=file taxonomy.path=links.csv",
        ),
        parallel=True,
    ),
    "attack": Command(
        "Attack a saved run, and check it for gradient masking.",
        "commands.attack",
        "attack.AttackConfig",
        ("attack",),
        (
            "run", "attack", "eps", "attack.norm", "attack.steps", "attack.restarts", "attack.limit",
            "attack.audit", "attack.worst_case", "dataset.path", "device",
        ),
        ("run=RUN attack=pgd eps=8/255", "run=RUN attack=fgsm 'eps=[0,0.1,0.2]' attack.audit=true"),
    ),
    "ood": Command(
        "Score a saved run on out-of-distribution images.",
        "commands.ood",
        "ood.OodConfig",
        ("ood",),
        (
            "run", "ood", "ood.sets", "ood.path", "ood.scores", "ood.limit", "ood.bank", "dataset.path",
            "device",
        ),
        ("run=RUN", "run=RUN ood=folder ood.path=other_images"),
    ),
    "predict": Command(
        "Label new images with a saved run: a folder, a table or one file.",
        "commands.predict",
        "predict.PredictConfig",
        (),
        (
            "run", "images", "top", "score", "gradcam", "dataset.image", "dataset.root", "batch_size",
            "allow_unfinished", "device",
        ),
        (
            "run=RUN images=FOLDER",
            "run=RUN images=test.csv dataset.image=id",
            "run=RUN images=cat.jpg gradcam=true",
        ),
        logged=False,
    ),
    "export": Command(
        "Save a run's model as a file that needs no hypexp: ONNX, or torch.export's.",
        "commands.export",
        "export.ExportConfig",
        (),
        ("run", "format", "allow_unfinished", "plugins"),
        ("run=RUN format=onnx", "run=RUN format=pt2"),
        logged=False,
    ),
    "embed": Command(
        "Embed a hierarchy: WordNet, or your own child-parent table.",
        "commands.embed",
        "embed.EmbedConfig",
        ("hierarchy", "geometry", "experiment"),
        (
            "hierarchy", "hierarchy.path", "geometry", "dim", "c", "r", "epochs", "lr", "negatives",
            "rivals", "seed", "resume",
        ),
        (
            "hierarchy=mammals geometry=poincare dim=5",
            "hierarchy=file hierarchy.path=edges.csv dim=2",
            "-m experiment=wordnet",
        ),
    ),
    "report": Command(
        "Turn runs and sweeps into tables, figures and a page.",
        "commands.report",
        "report.ReportConfig",
        (),
        ("runs", "title", "metrics", "baseline", "margin", "x", "select", "objective"),
        ("runs=SWEEP", "runs=SWEEP,ANOTHER"),
        logged=False,
    ),
    "check": Command(
        "Test this machine's kernels: are they right, and how fast.",
        "commands.check",
        "check.CheckConfig",
        (),
        ("device", "kernels", "batch_size", "size", "depth"),
        ("device=cuda:1", "device=cpu"),
        logged=False,
    ),
    "dashboard": Command(
        "Save a ready-made W&B workspace.",
        "commands.dashboard",
        "report.DashboardConfig",
        (),
        ("name", "save", "wandb.project", "wandb.entity"),
        ("wandb.project=hypexp", "save=false"),
        logged=False,
    ),
}  # fmt: skip


def require_command(name: str) -> None:
    if name not in COMMANDS:
        similar = get_close_matches(name, COMMANDS, 1)
        remedy = f"Did you mean {similar[0]}?" if similar else f"Start with one of: {', '.join(COMMANDS)}."
        raise UserError(f"{name} is not a command. {remedy}")


def overview() -> str:
    return "\n".join(
        [
            "usage: hypexp COMMAND [-m] [setting=value ...]\n",
            "Train, attack and score hyperbolic image classifiers.\n",
            *(f"  {name:<11}{command.summary}" for name, command in COMMANDS.items()),
            "\n`hypexp COMMAND --help` explains its settings. To try it, offline: hypexp train",
        ]
    )
