"""Run folders with chosen numbers in them, laid out as the commands lay theirs out."""

import csv
import json
from dataclasses import asdict
from pathlib import Path

import yaml

from hypexp.analysis.analyse import analyse
from hypexp.config.report import ReportConfig
from hypexp.config.train import TrainConfig
from hypexp.report.contents import compose
from hypexp.runs.folder import FORMAT

MODELS = {
    "euclidean": {"model.head": "linear"},
    "clipped_euclidean": {"model.head": "linear", "model.clip": True},
    "poincare_resnet": {"model.network": "poincare", "model.head": "hnnpp", "backbone": None},
    "clipped_hnn": {"model.clip": True},
}


def write_run(root, results, settings=None, *, status="finished", history=(), source=None, **record):
    """`settings` are flat keys as a user types them, and `model` picks a model."""
    typed = dict(settings or {})
    folder = root / str(len(list(root.glob("*"))))
    folder.mkdir(parents=True)
    if source:
        config = {"run": str(source), "seed": read_config(source)["seed"], "statistics": "running"}
        record["source"] = {"path": str(source), "config": read_config(source), **record.pop("model", {})}
        values = typed
    else:
        config = asdict(TrainConfig())
        values = dict(typed)
        model = values.pop("model", "clipped_hnn")
        values = {"model.name": model, **MODELS.get(model, {}), **values}
    for key, value in values.items():
        group, _, leaf = key.rpartition(".")
        (config.setdefault(group, {}) if group else config)[leaf] = value
    overrides = [f"{key}={value}" for key, value in typed.items()]
    record = {"format": FORMAT, "command": "train", "status": status, "overrides": overrides} | record
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "results.json").write_text(json.dumps({"data/fingerprint": "aa-bb"} | results))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in history))
    return folder


def read_config(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def write_seeds(root, values, settings=None, metric="test/top1", results=None):
    return [
        write_run(root, {metric: value, **(results or {})}, {**(settings or {}), "seed": seed})
        for seed, value in enumerate(values)
    ]


def attack_results(top1_by_eps, clean=99.0, name="fgsm"):
    results = {"attack/name": name, "attack/norm": "linf", "attack/count": 10_000, "attack/clean_top1": clean}
    for eps, top1 in top1_by_eps.items():
        prefix = f"attack/eps={eps}/" if len(top1_by_eps) > 1 else "attack/"
        results |= {f"{prefix}eps": eps, f"{prefix}robust_top1": top1}
    return results


def ood_results(sources, auroc, scores=("msp", "energy")):
    results = {f"ood/{name}/source": source for name, source in sources.items()}
    for name in (*sources, "mean"):
        for score in scores:
            results |= {f"ood/{name}/{score}/{key}": auroc for key in ("fpr95", "auroc", "aupr")}
    return results


def report_on(root, **settings):
    return compose(analyse(ReportConfig(runs=str(root), **settings)))


def table(report, name, chapter=0):
    return next(each for each in report.chapters[chapter].tables if each.name == name)


def records(shown):
    """A table's rows as text, by the columns' keys."""
    return [dict(zip((column.key for column in shown.columns), row, strict=True)) for row in shown.text_rows]


def read_csv(path: Path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
