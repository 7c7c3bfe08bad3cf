"""What was run. Commands start in a folder whose `data/` holds the copies that docs/results.md describes."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Study(NamedTuple):
    commands: tuple[str, ...]
    metrics: Mapping[str, str]  # result keys, and their headings
    # The settings that, after the model's name, tell its arms apart, each with the value that goes unsaid.
    by: Mapping[str, object] = MappingProxyType({})


TOP1, VALIDATION = {"test/top1": "Top-1 %"}, {"val/top1": "Validation top-1 %"}
SECONDS, SEVERITY = {"train/seconds": "Seconds"}, {"test/mistake_severity": "Severity"}
AFTER_CRM = {"test/crm/top1": "Top-1 % after CRM", "test/crm/mistake_severity": "Severity after CRM"}
CIFAR10 = "dataset=cifar10 dataset.path=data/cifar10"
CIFAR100 = "dataset=cifar100 dataset.path=data/cifar100"
OOD = "ood=folder 'ood.path=[data/iSUN,data/ood32/svhn,data/ood32/dtd,data/ood32/miniplaces]'"
SCORES = ("msp", "energy", "max_logit", "gen", "knn", "knn_normalised", "rmds", "vim", "origin")
AUTHORS = (
    f"hypexp train -m {CIFAR10} recipe=authors model=poincare_resnet,euclidean_twin hydra.sweep.dir=authors"
)
PAPERS_OOD = {"ood/mean/msp/auroc": "`msp` AUROC", "ood/mean/energy/auroc": "`energy` AUROC"}
AUTHORS_EPS = ("0.4/255", "0.8/255", "1.2/255", "1.6/255")
TRIAL = f"hypexp train -m {CIFAR10} dataset.val_fraction=0.2 test=false"
FACTOR = {"model.riemannian_gradient": True}
WITH_FACTOR = "model.riemannian_gradient=true"
FGSM = "attack=fgsm attack.worst_case=false"
SMOOTHED = "recipe=fast loss.label_smoothing=0.2"
FAST = f"{CIFAR10} {SMOOTHED}"
ONE_MINUTE = "'model.widths=[32,64,128]' epochs=3"
FAST_CHANGES = (
    "shrink_until=0", "loss.label_smoothing=0", "dataset.alternate_flips=false", "dataset.augment=crop_flip",
    "optimizer=adamw", "optimizer=sgd", "precision=float32",
)  # fmt: skip
ABLATIONS = "plugins=scripts/results/ablations.py"
SMALL_NETWORK = "model.depth=8 'model.widths=[8,16,32]' epochs=4"
ON_NOISE = (
    f"hypexp train -m {CIFAR10} recipe=fast "
    "ood=default 'ood.sets=[uniform,gaussian]' ood.limit=1000 ood.bank=5000 ood.repeats=2"
)
MNIST_EPS = (0.1, 0.2, 0.3)
UNDER_FGSM = {
    **{f"attack/eps={eps}/robust_top1": f"FGSM, {eps}" for eps in MNIST_EPS},
    **{f"attack/eps={eps}/audit/worst_top1": f"Worst case, {eps}" for eps in MNIST_EPS[:2]},
}
ON_CLASSES = "'models=[euclidean,spherical,vanilla_hnn,clipped_hnn]'"
GROCERY = "dataset=table dataset.path=data/grocery dataset.classes=40"
RETRIEVAL = {"retrieval/recall@1": "Recall@1 %", "retrieval/map@r": "MAP@R %"}
FEW_SHOTS = {"fewshot/5way_1shot/top1": "One shot", "fewshot/5way_5shot/top1": "Five shots"}
RECONSTRUCTION = {"embed/map": "mAP", "embed/mean_rank": "Mean rank"}
SHORT_EMBEDDING = (
    "epochs=10 steps_per_epoch=30 lr=0.3 temperature=0.2 burn_in=0.25 start_radius=1.5 end_radius=7"
)

CIFARS = {"cifar10": CIFAR10, "cifar100": CIFAR100}
SHORT_TRIALS = "recipe=fast dataset.val_fraction=0.1 trial_epochs=3 search.weight_decay=null"
# Without a layer of its own before the head, the vanilla model could not even shrink its features.
PAPERS_BALL = "c=1 model.embedding_dim=128"
THREE_SCORES = "'ood.scores=[msp,energy,knn_normalised]'"
OOD_AUROCS = PAPERS_OOD | {"ood/mean/knn_normalised/auroc": "`knn_normalised` AUROC"}
NARROW = "'model.widths=[32,64,128]'"
PENALTIES = "'search.model.norm_penalty=[0.001,0.1]'"
# The trials are as long as the tested runs, since a rate that suits a shorter one can wreck these models.
FULL_TRIALS = "recipe=fast dataset.val_fraction=0.1 trials=10 search.weight_decay=null"
SMALL_BALL = f"{FULL_TRIALS} {NARROW} {PAPERS_BALL} {WITH_FACTOR}"
RADII = (1, 0.1, 0.5, 2, 10)
RADIUS_ARMS = {f"clipped_hnn r={r}": f"clipped_hnn r={r}" for r in RADII}
AT_RADII = ",".join(RADIUS_ARMS)
AUDIT = "attack.audit=true attack.audit_limit=128 attack.audit_queries=200"
ROBUSTNESS = f"attack=pgd eps=0.8/255 attack.steps=10 attack.limit=5000 {AUDIT} {OOD} {THREE_SCORES}"
ROBUST = {"attack/robust_top1": "PGD", "attack/audit/worst_top1": "Worst case"} | OOD_AUROCS
PAPERS_MNIST = (
    "hypexp compare dataset=mnist +paper=clipped c=1 optimizer=sgd epochs=6 dataset.val_fraction=0.1 "
    "trials=10 'search.lr=[0.003,0.3]' search.weight_decay=null"
)


def _arms(arms: Mapping[str, str]) -> str:
    """Return the words that compare these models, under these labels."""
    return f"'models=[{','.join(arms.values())}]' 'labels=[{','.join(arms)}]'"


def _with_penalised(arms: Mapping[str, str]) -> dict[str, str]:
    """Add the penalised model, and keep the search for its penalty from the others."""
    unpenalised = {label: f"{model} model.norm_penalty=0" for label, model in arms.items()}
    return unpenalised | {"penalised_hnn": "vanilla_hnn"}


def _clipped_paper(data: str) -> Study:
    unpenalised = {
        "euclidean": "euclidean",
        "clipped_euclidean": "clipped_euclidean",
        "clipped_hnn": "clipped_hnn",
        "clipped_busemann": "clipped_hnn model.head=busemann",
        "clipped_hnn with the factor": f"clipped_hnn {WITH_FACTOR}",
        "vanilla_hnn": "vanilla_hnn",
    }
    command = (
        f"hypexp compare {data} {_arms(_with_penalised(unpenalised))} {SHORT_TRIALS} {PAPERS_BALL} "
        "r=1 optimizer=sgd epochs=8 trials=12 seeds=8 'search.lr=[0.25,2.5]' "
        f"{PENALTIES} {OOD} {THREE_SCORES} ood.centre_logits=false"
    )
    return Study((command,), TOP1 | OOD_AUROCS)


def _clip_radius(data: str, models: str) -> Study:
    command = (
        f"hypexp compare {data} {models} {SMALL_BALL} optimizer=sgd epochs=8 warmup=2 seeds=8 "
        "'search.lr=[0.25,2.5]'"
    )
    return Study((command,), TOP1)


def _temperature(dimensions: int) -> Study:
    # The vanilla model is so touchy about its temperature that the usual range would be too coarse.
    # Without a warm-up, the best rates wreck about one run in thirteen, of either model, in its first epoch.
    command = (
        f"{PAPERS_MNIST} 'models=[clipped_hnn,vanilla_hnn]' 'contrast=[vanilla_hnn,clipped_hnn]' r=1 "
        f"model.embedding_dim={dimensions} 'search.model.temperature=[0.2,2]' warmup=1 max_seeds=20"
    )
    return Study((command,), TOP1)


MUON_ARMS = {
    "clipped_hnn with the factor": "clipped_hnn",
    "vanilla_hnn": "vanilla_hnn",
    "vanilla_hnn under SGD": "vanilla_hnn optimizer=sgd",
}
RESNET_ARMS = {
    "euclidean_twin": "euclidean_twin",
    "poincare_resnet": "poincare_resnet c=0.1",
    "poincare_resnet on a nearly flat ball": "poincare_resnet c=0.0001",
    "poincare_resnet with the midpoint norm": "poincare_resnet c=0.1 model.norm=midpoint",
}
CPCC_ARMS = {
    "euclidean": "euclidean",
    "cpcc": "euclidean loss=cpcc",
    "cpcc in flat space": "euclidean loss=cpcc loss.space=flat",
    "cpcc on a shuffled tree": "euclidean loss=cpcc taxonomy.shuffle=true",
}
ON_THE_TREE = f"{CIFAR100} taxonomy=cifar100 {SHORT_TRIALS} {NARROW} trials=10"


STUDIES = {
    **{f"clipped_{name}": _clipped_paper(data) for name, data in CIFARS.items()},
    "radius_cifar10": _clip_radius(CIFAR10, f"'models=[{AT_RADII}]'"),
    "radius_cifar100": _clip_radius(CIFAR100, f"{_arms(_with_penalised(RADIUS_ARMS))} {PENALTIES}"),
    "muon": Study((f"hypexp compare {CIFAR10} {_arms(MUON_ARMS)} {SMALL_BALL} epochs=4 seeds=6 r=1",), TOP1),
    "poincare_airbench": Study(
        (
            f"hypexp compare {CIFAR10} 'models=[euclidean,poincare_airbench]' {SHORT_TRIALS} {NARROW} "
            f"seeds=10 {ROBUSTNESS}",
        ),
        TOP1 | ROBUST,
    ),
    "poincare_resnet": Study(
        (
            f"hypexp compare {CIFAR10} {_arms(RESNET_ARMS)} {SHORT_TRIALS} epochs=8 trials=8 "
            f"seeds=6 {ROBUSTNESS}",
        ),
        TOP1 | ROBUST,
    ),
    "mnist_heads": Study(
        (f"{PAPERS_MNIST} 'models=[euclidean,{AT_RADII}]' seeds=8 ood=default {THREE_SCORES}",),
        TOP1 | OOD_AUROCS,
    ),
    **{f"temperature_{dimensions}d": _temperature(dimensions) for dimensions in (2, 64)},
    "mnist_fgsm": Study(
        (
            f"{PAPERS_MNIST} 'models=[euclidean,vanilla_hnn,clipped_hnn]' r=1 "
            "'contrast=[clipped_hnn,euclidean]' "
            f"adversarial=fgsm adversarial.eps=0.05 {FGSM} 'eps=[0.1,0.2,0.3]' {AUDIT} "
            "'primary=\"attack/eps=0.2/robust_top1\"' warmup=1 max_seeds=24",
        ),
        TOP1 | UNDER_FGSM,
    ),
    "cpcc": Study(
        (
            f"hypexp compare {_arms(CPCC_ARMS)} {ON_THE_TREE} seeds=6 "
            "'contrast=[euclidean loss=cpcc,euclidean]'",
        ),
        TOP1 | SEVERITY | AFTER_CRM,
    ),
    "prototypes": Study(
        (f"hypexp compare 'models=[euclidean,prototype_euclidean,prototype_hnn]' {ON_THE_TREE} seeds=4",),
        TOP1 | SEVERITY,
    ),
    "tiny_imagenet": Study(
        (
            "hypexp compare dataset=tiny_imagenet dataset.path=data/tiny-imagenet-200 "
            f"{SHORT_TRIALS} {NARROW} r=1 c=1 trials=8 seeds=5",
        ),
        TOP1,
    ),
    "authors_attacks": Study(
        (
            AUTHORS,
            "hypexp eval -m 'run=authors/*' statistics=batch",
            f"hypexp attack -m 'run=authors/*' {FGSM} 'eps=[{','.join(AUTHORS_EPS)}]' "
            "statistics=running,batch",
            "hypexp attack -m 'run=authors/*' attack=pgd eps=1.6/255 attack.limit=1000 attack.audit=true",
        ),
        TOP1
        | {f"attack/eps={eps}/robust_top1": f"FGSM, {eps}" for eps in AUTHORS_EPS}
        | {"attack/robust_top1": "PGD", "attack/audit/worst_top1": "Worst case"},
        by={"statistics": None},
    ),
    "authors_ood": Study(
        (AUTHORS, f"hypexp ood -m 'run=authors/*' {OOD} ood.scores=all ood.centre_logits=false"),
        {f"ood/mean/{score}/auroc": f"`{score}`" for score in SCORES},
    ),
    "fast_recipe": Study(
        (
            f"hypexp train -m {FAST} {ONE_MINUTE} model=clipped_hnn seed=0,1,2",
            f"hypexp train -m {FAST} {ONE_MINUTE} model=euclidean,poincare_airbench seed=0,1",
            f"hypexp train -m {FAST} {ONE_MINUTE} model=clipped_hnn batch_size=250 shrink_until=0.3 "
            "seed=0,1,2",
            f"hypexp train {FAST} model=clipped_hnn r=1.0 epochs=6 shrink_until=0.6",
            f"hypexp train -m {FAST} model=clipped_hnn,poincare_airbench",
            f"hypexp train {FAST} model=clipped_hnn r=1.0 'model.widths=[64,256,256]' epochs=16",
        ),
        TOP1 | SECONDS,
        by={"model.widths": (64, 128, 256), "epochs": 7, "batch_size": 400, "shrink_until": 0.5},
    ),
    "fast_default": Study((f"hypexp train {CIFAR10} recipe=fast model=clipped_hnn r=1.0",), TOP1),
    "fast_ablation": Study(
        tuple(
            f"hypexp train {FAST} {ONE_MINUTE} dataset.val_fraction=0.2 test=false {change}".strip()
            for change in ("", *FAST_CHANGES)
        )
        + tuple(
            f"{TRIAL} {SMOOTHED} {ONE_MINUTE} seed=1,2 {change}".strip()
            for change in ("", *FAST_CHANGES[1:3])
        ),
        VALIDATION | SECONDS,
        by={
            "shrink_until": 0.5,
            "loss.label_smoothing": 0.2,
            "dataset.alternate_flips": True,
            "dataset.augment": "shift_flip",
            "optimizer": "muon",
            "precision": "auto",
        },
    ),
    "fast_network": Study(
        (
            f"{TRIAL} {SMOOTHED} {ONE_MINUTE} {ABLATIONS} "
            "backbone=airbench,unwhitened_airbench,random_airbench shrink_until=0.5 seed=0,1",
        ),
        VALIDATION,
        by={"backbone": "airbench"},
    ),
    "fast_longer": Study(
        (
            *(
                f"{TRIAL} {SMOOTHED} 'model.widths=[32,64,128]' epochs=8 seed=0,1 {change}".strip()
                for change in ("", *FAST_CHANGES[1:3])
            ),
            f"{TRIAL} recipe=fast loss.label_smoothing=0.2,0",
        ),
        VALIDATION,
        by={
            "model.widths": (64, 128, 256),
            "epochs": 7,
            "loss.label_smoothing": 0.2,
            "dataset.alternate_flips": True,
        },
    ),
    "fast_smoothing": Study(
        (
            "hypexp train -m dataset=folder dataset.path=data/photos dataset.size=32 dataset.test_fraction=0 "
            "dataset.val_path=data/unseen test=false loss.label_smoothing=0.2,0",
        ),
        VALIDATION,
        by={"loss.label_smoothing": 0.2},
    ),
    "fast_resnets": Study(
        tuple(
            f"{TRIAL} {SMALL_NETWORK} model={kind}_resnet {change}".strip()
            for kind in ("poincare", "lorentz")
            for change in ("", SMOOTHED, f"{SMOOTHED} {ABLATIONS} model.network=whitened_{kind}")
        ),
        VALIDATION,
        by={"optimizer": None, "model.network": None},
    ),
    "fast_own_images": Study(
        (
            "hypexp train -m dataset=table dataset.path=data/grocery dataset.limit=1000 "
            "backbone=resnet20,airbench",
            "hypexp train -m dataset=folder dataset.path=data/imagenette backbone=resnet20,airbench seed=0,1",
        ),
        TOP1 | {"test/ece": "ECE %"} | SECONDS,
        by={"dataset.name": None, "backbone": None},
    ),
    "omniglot": Study(
        (
            f"hypexp compare dataset=omniglot dataset.path=data/omniglot {ON_CLASSES} trials=10 "
            "'search.lr=[0.001,0.03]' 'search.c=[0.001,1]' search.weight_decay=null margin=0.5",
        ),
        FEW_SHOTS,
    ),
    "cifar_fs": Study(
        (
            f"hypexp compare dataset=cifar_fs dataset.path=data/cifar100 {ON_CLASSES} trials=10 "
            "trial_epochs=2 'model.widths=[32,64,128]' 'search.lr=[0.003,0.03]' 'search.c=[0.001,1]' "
            "search.weight_decay=null",
        ),
        FEW_SHOTS,
    ),
    "retrieval": Study((f"hypexp compare {GROCERY} loss=pairwise retrieval=default",), RETRIEVAL),
    "retrieval_untrained": Study(
        (
            f"hypexp train {GROCERY} backbone=hf/facebook/dinov2-small recipe=frozen model=euclidean "
            "retrieval=default",
        ),
        RETRIEVAL,
    ),
    "centring": Study(
        (
            f"hypexp train {CIFAR10} recipe=fast optimizer=sgd c=1 r=1 model.embedding_dim=128 {NARROW} "
            "epochs=4 lr=0.789 model.temperature=0.759 dataset.val_fraction=0.1 hydra.run.dir=centring",
            f"hypexp ood -m run=centring {OOD} 'ood.scores=[msp,energy,max_logit]' ood.limit=1000 "
            "ood.centre_logits=false,true",
        ),
        PAPERS_OOD | {"ood/mean/max_logit/auroc": "`max_logit` AUROC"},
        by={"ood.centre_logits": True},
    ),
    "noise": Study(
        (
            f"{ON_NOISE} {ONE_MINUTE} "
            "model=clipped_hnn,euclidean,poincare_airbench,vanilla_hnn,clipped_euclidean,ideal_prototypes",
            f"{ON_NOISE} {ONE_MINUTE} taxonomy=file taxonomy.path=scripts/results/cifar10_tree.csv "
            "'taxonomy.levels=[class,family,kind]' "
            "model=prototype_hnn,prototype_euclidean,prototype_spherical,prototype_shuffled",
            f"{ON_NOISE} {SMALL_NETWORK} "
            "model=poincare_resnet,lorentz_resnet,euclidean_twin,hyperbolic_head_twin,lorentz_twin",
        ),
        {f"ood/mean/{score}/auroc": f"`{score}`" for score in SCORES if score != "origin"},
    ),
    "vanishing_gradient": Study(
        ("hypexp train -m experiment=vanishing_gradient",),
        TOP1 | {"geometry/backbone_grad_norm": "Last epoch's gradient norm"},
        by=FACTOR,
    ),
    "mammals": Study(
        tuple(
            f"hypexp embed hierarchy=mammals {change}"
            for change in (
                "geometry=poincare",
                "geometry=clipped",
                "geometry=clipped r=1",
                "geometry=euclidean",
                "dim=2",
                "geometry=euclidean dim=50 negatives=4 rivals=16 lr=0.05 temperature=0.2 burn_in=0.25 "
                "epochs=1 steps_per_epoch=900",
            )
        ),
        RECONSTRUCTION,
        by={"r": 3, "dim": 5},
    ),
    "nouns": Study(
        (
            "hypexp embed hierarchy=nouns",
            f"hypexp embed -m hierarchy=nouns seed=0,1,2 geometry=poincare,clipped {SHORT_EMBEDDING}",
            "hypexp embed -m hierarchy=nouns seed=0,1,2 geometry=euclidean epochs=3",
        ),
        RECONSTRUCTION,
        by={"epochs": None},
    ),
}
