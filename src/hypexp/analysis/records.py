"""Run folders, read into what a report compares: settings, a seed, the data and the results."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from hypexp.config import identity
from hypexp.config.identity import MODEL_INPUTS, OOD, WHOLE, Inputs, Settings, under
from hypexp.errors import UserError
from hypexp.registry import KINDS
from hypexp.runs.folder import CONFIG, SEEDS, RunFolder, find_runs, is_run
from hypexp.text import is_number

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

COMMANDS = tuple(identity.SCHEMAS)
# A job on a saved run has these of its own, whatever the training run did at its end.
EVALUATION = ("attack", "ood", "eps", "statistics")
# The settings that stand for what a model starts from, and for its plugins' code.
SOURCES = (*MODEL_INPUTS.values(), "pretrained_weights", "changed_code", *(f"{kind}_code" for kind in KINDS))


@dataclass(frozen=True, eq=False)
class Run:
    """A job's identity in four parts: its data makes its section, and its settings its row there.

    Seeds are what a row averages, and an experiment's name is only a heading.
    """

    path: Path
    command: str = ""
    status: str = ""
    error: str = ""
    experiment: str | None = None
    seed: int = 0  # the one that the model was trained with
    settings: Settings = field(default_factory=dict)
    inputs: Inputs = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Mapping[str, Any]] = ()

    @property
    def overrides(self) -> list[str]:
        return self.record.get("overrides", [])

    @property
    def data(self) -> Inputs:
        """The weights stand for the seed, and OOD sets and a model's own inputs are among the settings."""
        apart = ("weights", "pretrained", *MODEL_INPUTS)
        return {role: each for role, each in self.inputs.items() if role not in apart and OOD not in role}

    @property
    def data_key(self) -> tuple[str, str]:
        """Equal for runs of one command on the same content."""
        return self.command, identity.job_digest(self.command, {}, self.data)

    @property
    def row_key(self) -> frozenset[tuple[str, Any]]:
        """Equal, in one section, for runs that differ in nothing but the seed."""
        return frozenset((key, value) for key, value in self.settings.items() if value is not None)

    def number(self, key: str) -> float | None:
        value = self.results.get(key)
        return value if is_number(value) and math.isfinite(value) else None


@dataclass(frozen=True)
class LeftOut:
    run: Run
    reason: str
    detail: str = ""


@dataclass
class _OodSet:
    name: str
    source: str  # its name again, or where its folder lay
    setting: str  # the one that chose it
    digest: str


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def ood_sets(results: Mapping[str, Any]) -> dict[str, str]:
    """Where each set that a run scored came from."""
    found = (re.fullmatch(r"ood/([^/]+)/source", key) for key in results)
    return {match[1]: results[match[0]] for match in found if match}


def read_runs(paths: Sequence[Path], outside: Collection[Path] = ()) -> tuple[list[Run], list[LeftOut]]:
    """The runs to average, and the others with the reason for each. None under `outside` is read."""
    skipped = {folder.resolve() for folder in outside}
    found = (_read(run) for run in find_runs(paths) if skipped.isdisjoint(run.path.resolve().parents))
    runs = [run for run in found if run.command in COMMANDS or run.status == "unreadable"]
    runs = _with_versions(_with_starting_weights(_with_ood_sets(_with_whole_digests(runs))))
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
    """A run of no experiment, such as an added baseline, joins the one on its data if there is just one."""
    named = group_by((run for run in runs if run.experiment), lambda run: run.data_key)
    only = {key: own[0].experiment for key, own in named.items() if len({run.experiment for run in own}) == 1}
    return [replace(run, experiment=run.experiment or only.get(run.data_key)) for run in runs]


def _with_whole_digests(runs: Sequence[Run]) -> list[Run]:
    """An older run knows a large set by a sample. If newer runs agree on the whole set, it is that."""
    digests = {digest for run in runs for digest in run.inputs.values() if WHOLE in digest}
    by_sample = group_by(digests, lambda digest: digest.partition(WHOLE)[0])
    whole = {sample: own[0] for sample, own in by_sample.items() if len(own) == 1}
    return [
        replace(run, inputs={role: whole.get(digest, digest) for role, digest in run.inputs.items()})
        for run in runs
    ]


def _with_versions(runs: Sequence[Run]) -> list[Run]:
    """Give the runs a setting for each plugin's code, and each folder of weights, that differs among them."""
    # An older run holds only the digest of a part's file, whose code a newer run may know.
    parts = [part for run in runs for part in _parts_used(run) if part.get("code")]
    by_file = group_by(parts, lambda part: (part["kind"], part["name"], part["digest"]))

    def versions_of(run: Run) -> dict[tuple[str, str], str]:
        versions = {}
        for part in _parts_used(run):
            codes = {each["code"] for each in by_file.get((part["kind"], part["name"], part["digest"]), [])}
            code = part.get("code") or (codes.pop() if len(codes) == 1 else part["digest"])
            versions[f"{part['kind']}_code", part["name"]] = code
        if "pretrained" in run.inputs:
            versions["pretrained_weights", run.settings["backbone"]] = run.inputs["pretrained"]
        return versions

    versions = {run: versions_of(run) for run in runs if run.status == "finished" and not _is_pooled(run)}
    counts = Counter(key for key, _ in {each for own in versions.values() for each in own.items()})

    def told_apart(run: Run) -> Run:
        labels: dict[str, tuple[str, ...]] = {}
        for (setting, name), digest in versions.get(run, {}).items():
            if counts[setting, name] > 1:
                labels[setting] = (*labels.get(setting, ()), f"{name}@{digest[:6]}")
        settings: Settings = {setting: " ".join(own) for setting, own in labels.items()}
        if run in versions and (
            "changed_code" in run.record or "changed_code" in run.record.get("source", {})
        ):
            settings["changed_code"] = True
        return replace(run, settings=run.settings | settings)

    return list(map(told_apart, runs))


def _parts_used(run: Run) -> list[Mapping[str, Any]]:
    """Return the plugins' parts that ran in the job or trained its model, without the data sets."""
    parts = run.record.get("parts", [])
    if trained_with := run.record.get("source", {}).get("parts"):
        parts = [*trained_with, *(part for part in parts if part["kind"] in ("attack", "score"))]
    return [part for part in parts if part["kind"] != "dataset"]


def _is_pooled(run: Run) -> bool:
    """Tell whether it is a job of a comparison that the user has told to go on with changed code."""
    comparison = run.path.parent.parent
    return (
        run.path.parent.name == SEEDS
        and is_run(comparison)
        and "changed_code" in RunFolder(comparison).record
    )


def _with_starting_weights(runs: Sequence[Run]) -> list[Run]:
    """Know them by their content, and name them after the first folder that held them."""
    names: dict[str | None, str] = {}
    for run in runs:
        if (digest := run.inputs.get("init")) and "init" in run.record:
            names.setdefault(digest, f"{Path(run.record['init']['path']).name}@{digest[:6]}")
    return [
        replace(run, settings=run.settings | {"init": names.get(digest, digest)})
        if (digest := run.inputs.get("init"))
        else run
        for run in runs
    ]


def _with_ood_sets(runs: Sequence[Run]) -> list[Run]:
    """Know OOD sets by their content: copies get one name, and namesakes that differ are told apart."""
    sets = {run: _ood_sets_read(run) for run in runs}
    found = group_by((each for own in sets.values() for each in own), lambda each: each.source)
    names: dict[tuple[str, str], str] = {}
    for same_source in found.values():
        # The first release recorded only the source. If newer runs agree on what lay there, it is that.
        known = {each.digest for each in same_source if each.digest}
        for each in same_source:
            each.digest = each.digest or (min(known) if len(known) == 1 else identity.digest_of(each.source))
            names.setdefault((each.setting, each.digest), each.name)
    namesakes = Counter(names.values())

    def renamed(run: Run) -> Run:
        results, labels = run.results, dict[str, list[str]]()
        for each in sets[run]:
            name = names[each.setting, each.digest]
            labels.setdefault(each.setting, []).append(name + f"@{each.digest[:6]}" * (namesakes[name] > 1))
            if all(name != other.name for other in sets[run]):
                results = {
                    key.replace(f"{OOD}{each.name}/", f"{OOD}{name}/"): results[key] for key in results
                }
        settings = run.settings | {key: tuple(sorted(own)) for key, own in labels.items()}
        return replace(run, settings=settings, results=results)

    return list(map(renamed, runs))


def _ood_sets_read(run: Run) -> list[_OodSet]:
    """A run that did not finish has no results to name its sets."""
    sources = {role.removeprefix(OOD): role for role in run.inputs if role.startswith(OOD)}
    sources |= {name: name for name in run.settings.get("ood.sets") or ()} | ood_sets(run.results)
    return [
        _OodSet(name, source, "ood.sets" if source == name else "ood.path", run.inputs.get(OOD + name, ""))
        for name, source in sources.items()
    ]


def _read(folder: RunFolder) -> Run:
    try:
        record = folder.record
        # A job that failed on its settings may have recorded none.
        config = folder.config if folder.finished or (folder.path / CONFIG).exists() else {}
        results, history = folder.results, folder.metrics if folder.finished else []
    except UserError as damage:
        return Run(folder.path, status="unreadable", error=str(damage))
    command, source, parts = record["command"], record.get("source", {}), record.get("parts", [])
    status, error = record["status"], record.get("error") or ""
    if status == "finished" and not source.get("finished", True):
        status, error = "unfinished", f"Its model had only reached epoch {source['epoch']}."
    swept, inputs = record["swept"], record["inputs"]
    settings = identity.result_settings(command, config, swept, parts) if config else {}
    if "config" in source:
        settings = _on_saved_run(identity.result_settings("train", source["config"], (), parts), settings)
    settings |= {key: inputs[role] for role, key in MODEL_INPUTS.items() if role in inputs}
    experiment, seed = settings.pop("experiment_name", None), settings.pop("seed", 0)
    settings["ranks"] = record.get("ranks", 1)
    return Run(
        folder.path, command, status, error, experiment, seed, settings, inputs, record, results, history
    )


def _on_saved_run(training: Settings, own: Settings) -> Settings:
    settings = {key: value for key, value in training.items() if not under(key, EVALUATION)}
    if own.get("taxonomy.name") == "none":  # It is measured in the run's own.
        own = {key: value for key, value in own.items() if not under(key, ["taxonomy"])}
    for key, value in own.items():
        if under(key, EVALUATION):
            settings[key] = value
        elif value != training.get(key):
            # One model attacked under five seeds is five rows of one model, not a mean over five.
            settings[f"evaluation.{key}"] = value
    return settings
