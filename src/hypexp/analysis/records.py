"""Reads run folders into what can be compared: settings, a seed, the data and the results."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from hypexp.config import identity
from hypexp.config.identity import MODEL_INPUTS, OOD, Inputs, Settings, under
from hypexp.config.unseen import EVALUATIONS
from hypexp.errors import UserError
from hypexp.registry import KINDS
from hypexp.runs.folder import CONFIG, POOLED, SEEDS, RunFolder, find_runs, is_run
from hypexp.runs.migrate import has_uncounted_groups, migrate_together
from hypexp.text import is_number

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

COMMANDS = tuple(identity.SCHEMAS)
# A job on a saved run has these of its own, whatever the training run did at its end.
EVALUATION = ("attack", "ood", "eps", "statistics", *EVALUATIONS)
# The settings that stand for what a model starts from, and for its plugins' code.
SOURCES = (*MODEL_INPUTS.values(), "pretrained_weights", "changed_code", *(f"{kind}_code" for kind in KINDS))


@dataclass(frozen=True, eq=False)
class Run:
    """One job's folder, as it was read.

    Its data and its experiment decide its section, and its settings decide its row in that section.
    A row averages the runs that differ only in their seed.
    """

    path: Path
    command: str = ""
    status: str = ""
    error: str = ""
    experiment: str | None = None
    seed: int = 0  # the one that the model was trained with
    settings: Settings = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Mapping[str, Any]] = ()

    @property
    def inputs(self) -> Inputs:
        return self.record.get("inputs", {})

    @property
    def pooling(self) -> Mapping[str, Any]:
        """Where its folds are and which repeat they form, if it stands for several. Otherwise it is empty."""
        return self.record.get("pooling", {})

    @property
    def overrides(self) -> list[str]:
        return self.record.get("overrides", [])

    @property
    def data(self) -> Inputs:
        """The digests of its data alone. A model's weights and the OOD sets count as settings instead."""
        apart = ("weights", "pretrained", *MODEL_INPUTS)
        return {role: each for role, each in self.inputs.items() if role not in apart and OOD not in role}

    @property
    def data_key(self) -> tuple[str, str]:
        """A key that is equal for runs of one command on the same content."""
        return self.command, identity.job_digest(self.command, {}, self.data)

    @property
    def row_key(self) -> frozenset[tuple[str, Any]]:
        """A key that is equal for those runs of a section that differ in nothing but the seed."""
        return frozenset((key, value) for key, value in self.settings.items() if value is not None)

    @property
    def has_groups(self) -> bool:
        """Whether its test images come in groups, such as patients or copies of one image."""
        return "data/test_groups" in self.results or has_uncounted_groups(self.results, self.settings)

    def at(self, keys: Iterable[str]) -> tuple[Any, ...]:
        """Return the values of these settings."""
        return tuple(map(self.settings.get, keys))

    def number(self, key: str) -> float | None:
        value = self.results.get(key)
        return value if is_number(value) and math.isfinite(value) else None


@dataclass(frozen=True)
class LeftOut:
    run: Run
    reason: str
    detail: str = ""


@dataclass(frozen=True)
class _OodSet:
    name: str
    setting: str  # the one that chose it
    digest: str


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def ood_sets(results: Mapping[str, Any]) -> dict[str, str]:
    """Return where each OOD set that a run scored came from."""
    found = (re.fullmatch(r"ood/([^/]+)/source", key) for key in results)
    return {match[1]: results[match[0]] for match in found if match}


def read_runs(paths: Sequence[Path], outside: Collection[Path] = ()) -> tuple[list[Run], list[LeftOut]]:
    """Return the runs to average, and the others with their reasons. Skip those in `outside`."""
    skipped = {folder.resolve() for folder in outside}
    places = {run: run.path.resolve() for run in find_runs(paths)}
    found = (_read(run) for run, place in places.items() if skipped.isdisjoint([place, *place.parents]))
    runs = [run for run in found if run.command in COMMANDS or run.status == "unreadable"]
    records = migrate_together([run.record for run in runs])
    runs = [replace(run, record=record) for run, record in zip(runs, records, strict=True)]
    runs = _with_versions(_with_starting_weights(_with_ood_sets(runs)))
    if not (runs or outside):
        raise UserError(
            f"No run in {', '.join(map(str, paths))}. Point runs= at a folder that `hypexp train` printed, "
            "or at one above it."
        )
    left_out = [
        LeftOut(run, "unfinished" if run.status == "running" else run.status, run.error)
        for run in runs
        if run.status != "finished"
    ]
    finished = _with_experiments([run for run in runs if run.status == "finished"])
    counted: dict[object, Run] = {}
    for run in sorted(finished, key=lambda run: run.record.get("started", ""), reverse=True):
        # A seed that was run twice is one sample, and would narrow every interval if it counted as two.
        kept = counted.setdefault((run.data_key, run.experiment, run.row_key, run.seed), run)
        if kept is not run:
            left_out.append(LeftOut(run, "repeat", f"Same data, settings and seed as {kept.path}"))
    return sorted(counted.values(), key=lambda run: (run.seed, run.path)), left_out


def _with_experiments(runs: Sequence[Run]) -> list[Run]:
    """Add each run of no experiment, such as an added baseline, to the only experiment on its data."""
    only = {}
    for data, same_data in group_by(runs, lambda run: run.data_key).items():
        names = {run.experiment for run in same_data if run.experiment}
        if len(names) == 1:
            only[data] = names.pop()
    return [replace(run, experiment=run.experiment or only.get(run.data_key)) for run in runs]


def _with_versions(runs: Sequence[Run]) -> list[Run]:
    """Give the runs a setting for each plugin's code, and each folder of weights, that differs among them."""
    versions = {run: _versions(run) for run in runs if run.status == "finished" and not _may_mix_code(run)}
    different = {version for own in versions.values() for version in own.items()}
    counts = Counter(key for key, _ in different)

    def told_apart(run: Run) -> Run:
        labels = defaultdict(list)
        for (setting, name), digest in versions[run].items():
            if counts[setting, name] > 1:
                labels[setting].append(f"{name}@{digest[:6]}")
        settings: Settings = {setting: " ".join(own) for setting, own in labels.items()}
        if "changed_code" in run.record or "changed_code" in run.record.get("source", {}):
            settings["changed_code"] = True
        return replace(run, settings=run.settings | settings)

    return [told_apart(run) if run in versions else run for run in runs]


def _versions(run: Run) -> dict[tuple[str, str], str]:
    """Return the digests of the plugins' code and the pretrained weights of a run, by setting and name."""
    components = run.record.get("parts", [])
    if trained_with := run.record.get("source", {}).get("parts"):
        # The model is as its training's code made it, and only the measurements are this job's own.
        measuring = ("attack", "score", "metric")
        components = [*trained_with, *(each for each in components if each["kind"] in measuring)]
    versions = {
        (f"{each['kind']}_code", each["name"]): each["code"]
        for each in components
        if each["kind"] != "dataset"
    }
    if "pretrained" in run.inputs:
        versions["pretrained_weights", run.settings["backbone"]] = run.inputs["pretrained"]
    return versions


def _may_mix_code(run: Run) -> bool:
    """Tell whether it is a job of a comparison that the user has told to go on with changed code."""
    comparison = run.path.parent.parent
    return (
        run.path.parent.name in (SEEDS, POOLED)
        and is_run(comparison)
        and "changed_code" in RunFolder(comparison).record
    )


def _with_starting_weights(runs: Sequence[Run]) -> list[Run]:
    """Set `init` by the content of the starting weights, named after the first folder that held them."""
    names: dict[str, str] = {}
    for run in runs:
        if (digest := run.inputs.get("init")) and "init" in run.record:
            names.setdefault(digest, f"{Path(run.record['init']['path']).name}@{digest[:6]}")

    def named(run: Run) -> Run:
        digest = run.inputs["init"]
        return replace(run, settings=run.settings | {"init": names.get(digest, digest)})

    return [named(run) if run.inputs.get("init") else run for run in runs]


def _with_ood_sets(runs: Sequence[Run]) -> list[Run]:
    """Name OOD sets by their content: copies get one name, and different sets of one name are told apart."""
    sets = {run: _ood_sets_read(run) for run in runs}
    names: dict[tuple[str, str], str] = {}
    for own in sets.values():
        for each in own:
            names.setdefault((each.setting, each.digest), each.name)
    namesakes = Counter(names.values())

    def renamed(run: Run) -> Run:
        results, labels = run.results, defaultdict(list)
        for each in sets[run]:
            name = names[each.setting, each.digest]
            labels[each.setting].append(f"{name}@{each.digest[:6]}" if namesakes[name] > 1 else name)
            if all(name != other.name for other in sets[run]):
                before, after = f"{OOD}{each.name}/", f"{OOD}{name}/"
                results = {key.replace(before, after): value for key, value in results.items()}
        settings = run.settings | {key: tuple(sorted(own)) for key, own in labels.items()}
        return replace(run, settings=settings, results=results)

    return list(map(renamed, runs))


def _ood_sets_read(run: Run) -> list[_OodSet]:
    # A run that did not finish has no results to name its sets, so its inputs and settings are asked too.
    sources = {role.removeprefix(OOD): role for role in run.inputs if role.startswith(OOD)}
    sources |= {name: name for name in run.settings.get("ood.sets") or ()}
    sources |= ood_sets(run.results)
    sets = []
    for name, source in sources.items():
        digest = run.inputs.get(OOD + name) or identity.digest_of(source)
        sets.append(_OodSet(name, "ood.sets" if source == name else "ood.path", digest))
    return sets


def _read(folder: RunFolder) -> Run:
    try:
        record = folder.record
        # A job that failed on its settings may have recorded none.
        config = folder.config if folder.finished or (folder.path / CONFIG).exists() else {}
        results = folder.results
        history = folder.metrics if folder.finished else []
    except UserError as damage:
        return Run(folder.path, status="unreadable", error=str(damage))
    command, source, components = record["command"], record.get("source", {}), record.get("parts", [])
    status, error = record["status"], record.get("error") or ""
    if status == "finished" and not source.get("finished", True):
        status, error = "unfinished", f"Its model had only reached epoch {source['epoch']}."
    swept, inputs = record["swept"], record["inputs"]
    settings = identity.result_settings(command, config, swept, components) if config else {}
    if "config" in source:
        training = identity.result_settings("train", source["config"], (), components)
        settings = _on_saved_run(training, settings)
    settings |= {key: inputs[role] for role, key in MODEL_INPUTS.items() if role in inputs}
    experiment, seed = settings.pop("experiment_name", None), settings.pop("seed", 0)
    settings["ranks"] = record.get("ranks", 1)
    return Run(folder.path, command, status, error, experiment, seed, settings, record, results, history)


def _on_saved_run(training: Settings, own: Settings) -> Settings:
    """Return the settings of a job on a saved run: those of the training, with the job's own added."""
    settings = {key: value for key, value in training.items() if not under(key, EVALUATION)}
    if own.get("taxonomy.name") == "none":  # The job then uses the training's taxonomy.
        own = {key: value for key, value in own.items() if not under(key, ["taxonomy"])}
    for key, value in own.items():
        if under(key, EVALUATION):
            settings[key] = value
        elif value != training.get(key):
            # One model attacked under five seeds is five rows of one model, not a mean over five.
            settings[f"evaluation.{key}"] = value
    return settings
