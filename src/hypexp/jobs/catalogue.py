"""The commands: what each does, its schema and its help."""

from importlib import import_module
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE.parents[1] / "conf" if _PACKAGE.parent.name == "src" else _PACKAGE / "conf"


class Command(NamedTuple):
    summary: str
    schema_name: str  # under hypexp.config
    groups: tuple[str, ...]
    examples: tuple[str, ...]
    mirrored: bool = True  # whether it gets a W&B run
    parallel: bool = False  # whether it can share its work between ranks
    starts_jobs: bool = False  # whether its work is done by training jobs of its own

    @property
    def schema(self) -> type:
        module, _, name = self.schema_name.rpartition(".")
        return getattr(import_module(f"hypexp.config.{module}"), name)


COMMANDS = {
    "compare": Command(
        "Tune every model alike, rerun the winners over seeds, and give a verdict.",
        "compare.CompareConfig",
        ("dataset", "taxonomy", "model", "loss", "attack", "adversarial", "ood", "experiment"),
        (
            "dataset=folder dataset.path=my_images",
            "dataset=folder dataset.path=my_images backbone=timm/resnet18.a1_in1k recipe=frozen",
            "'models=[euclidean,clipped_hnn]' baseline=euclidean trials=8 seeds=3",
            "'models=[clipped_euclidean,clipped_hnn c=0.1]' attack=pgd ood=default",
            "-m experiment=taxonomy",
            "hydra/launcher=parallel",
            "resume=RUN seeds=10",
        ),
        mirrored=False,  # It starts its W&B run itself, after its jobs'.
        starts_jobs=True,
    ),
    "train": Command(
        "Train a classifier; optionally attack it and score it on unfamiliar images.",
        "train.TrainConfig",
        ("dataset", "taxonomy", "model", "loss", "attack", "adversarial", "ood", "experiment"),
        (
            "model=clipped_hnn r=1.0",
            "model=poincare_resnet dataset=cifar10 epochs=100",
            "dataset=folder dataset.path=my_images",
            "init=RUN dataset=folder dataset.path=other_images",
            "dataset=cifar100 taxonomy=cifar100 model=prototype_hnn",
            "dataset=mnist attack=fgsm eps=0.1 ood=default",
            "-m model=euclidean,vanilla_hnn,clipped_hnn seed=0,1,2",
            "plugins=my_parts backbone=my_net dataset=my_set",
            "-m experiment=clip_radius",
            "resume=RUN",
        ),
        parallel=True,
    ),
    "eval": Command(
        "Measure a saved run's accuracy, on its own data or another copy.",
        "taxonomy.EvalConfig",
        ("taxonomy",),
        (
            "run=RUN",
            "run=RUN dataset.path=another_copy",
            "run=RUN statistics=batch",
            "run=RUN taxonomy=file taxonomy.path=links.csv",
        ),
        parallel=True,
    ),
    "attack": Command(
        "Attack a saved run, and check it for gradient masking.",
        "attack.AttackConfig",
        ("attack",),
        ("run=RUN attack=pgd eps=8/255", "run=RUN attack=fgsm 'eps=[0,0.1,0.2]' attack.audit=true"),
    ),
    "ood": Command(
        "Score a saved run on out-of-distribution images.",
        "ood.OodConfig",
        ("ood",),
        ("run=RUN", "run=RUN ood=folder ood.path=other_images"),
    ),
    "predict": Command(
        "Label new images with a saved run: a folder, a table or one file.",
        "predict.PredictConfig",
        (),
        (
            "run=RUN images=FOLDER",
            "run=RUN images=test.csv dataset.image=id",
            "run=RUN images=cat.jpg gradcam=true",
        ),
        mirrored=False,
    ),
    "export": Command(
        "Save a run's model as a file that needs no hypexp: ONNX, or torch.export's.",
        "export.ExportConfig",
        (),
        ("run=RUN format=onnx", "run=RUN format=pt2"),
        mirrored=False,
    ),
    "embed": Command(
        "Embed a hierarchy: WordNet, or your own child-parent table.",
        "embed.EmbedConfig",
        ("hierarchy", "geometry", "experiment"),
        (
            "hierarchy=mammals geometry=poincare dim=5",
            "hierarchy=file hierarchy.path=edges.csv dim=2",
            "-m experiment=wordnet",
        ),
    ),
    "report": Command(
        "Turn runs and sweeps into tables, figures and a page.",
        "report.ReportConfig",
        (),
        ("runs=SWEEP", "runs=SWEEP,ANOTHER"),
        mirrored=False,
    ),
    "check": Command(
        "Test this machine's kernels: are they right, and how fast.",
        "check.CheckConfig",
        (),
        ("device=cuda:1", "device=cpu"),
        mirrored=False,
    ),
    "dashboard": Command(
        "Save a ready-made W&B workspace.",
        "report.DashboardConfig",
        (),
        ("wandb.project=hypexp", "save=false"),
        mirrored=False,
    ),
}


def overview() -> str:
    return "\n".join(
        [
            "usage: hypexp COMMAND [-m] [setting=value ...]\n",
            "Train, attack and score hyperbolic image classifiers.\n",
            *(f"  {name:<11}{command.summary}" for name, command in COMMANDS.items()),
            "\n`hypexp COMMAND --help` lists its settings. To try it, offline: hypexp train",
        ]
    )
