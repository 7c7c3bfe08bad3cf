"""Run folders, read into what a report compares: settings, a seed, the data and the results."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from hypexp import identity
from hypexp.errors import UserError
from hypexp.identity import MODEL_INPUTS, OOD, Inputs, Settings, under
from hypexp.report.text import is_number
from hypexp.runs.folder import CONFIG, RunFolder, find_runs

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

COMMANDS = tuple(identity.SCHEMAS)
# A job on a saved run has these of its own, whatever the training run did at its end.
EVALUATION = ("attack", "ood", "eps", "statistics")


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
        apart = ("weights", *MODEL_INPUTS)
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
    runs = _with_ood_sets([run for run in found if run.command in COMMANDS or run.status == "unreadable"])
    runs = _with_starting_weights(runs)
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
    swept = record.get("swept") or identity.swept_keys(record.get("argv", []))
    settings = identity.result_settings(command, config, swept, parts) if config else {}
    inputs = identity.recorded_inputs(record, results)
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
