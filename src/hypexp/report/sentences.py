"""Says in plain sentences what a section's runs show, and what they cannot show."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from hypexp.analysis.comparison import CURVED, FLAT, TESTED, Comparison, Finding, Withheld, other_changes
from hypexp.analysis.records import group_by
from hypexp.analysis.sections import COLLAPSE, Group, Section, remedy_for_collapse
from hypexp.analysis.statistics import CONFIDENCE, Difference
from hypexp.analysis.usual import FAIR_KNN, unseen_metrics
from hypexp.config.unseen import EVALUATIONS
from hypexp.report.tables import as_text, end_as_text
from hypexp.text import MODEL_KEYS, counted, listed, plural, printable, setting_name

# With more comparisons than this, only the wins and losses get a sentence, and at most this many.
MAX_SENTENCES = 24
_ATTACK_ALIKE = "To attack both models alike, add attack.worst_case=true."
_WITHHELD: dict[Withheld, str] = {
    "failed seeds": "Some seeds failed, and a mean without them may look too good.",
    "collapsed seeds": "Some seeds collapsed, so steadier training would help more than further seeds.",
    "masked gradients": "{model} masks its gradients in {masked}, so it may look more robust than it is. "
    + _ATTACK_ALIKE,
    "stronger attacks": f"{{model}} masks its gradients, so it was given stronger attacks. {_ATTACK_ALIKE}",
    "scale": "No such difference shows after temperature scaling, so the size of the logits may explain it.",
    "scale with more seeds": "More seeds would decide it only if a difference also showed after temperature "
    "scaling.",
    "unknown groups": "An interval must count the groups of the test images, which these runs did not save.",
    "one group": "The test images are all of one group, and an interval needs two groups or more.",
    "edge": "The best settings of {model} lie at an edge of its search, so better ones may exist.",
    "short trials": "The settings of {model} did worse at full length than in its short trials. "
    "For a verdict, compare again without trial_epochs.",
}


def verdicts(comparison: Comparison) -> list[str]:
    """Return a short paragraph on each difference, metric by metric."""
    shown = [finding for finding in comparison.findings if not comparison.is_step(finding)]
    paragraphs = []
    if len(shown) > MAX_SENTENCES:
        counts = Counter(finding.verdict or "without a verdict" for finding in shown).most_common()
        tally = listed(f"{count} {verdict}" for verdict, count in counts)
        paragraphs.append(
            f"There are {len(shown)} comparisons: {tally}. The table of differences lists them all."
        )
        shown = [finding for finding in shown if finding.verdict in ("better", "worse")][:MAX_SENTENCES]
    for finding in shown:
        paragraph = _verdict(finding, comparison)
        steps = comparison.steps(finding)
        if steps and _scale_was_tuned(comparison.section):
            clipping, curvature = (amount_of(step, with_verdict=True) for step in steps)
            paragraph += f" Clipping accounts for {clipping}, and curvature for {curvature}."
        paragraphs.append(paragraph)
    return paragraphs


def overview(comparison: Comparison) -> list[str]:
    """State the first metric's result, or its range, for runs that compare no models."""
    section = comparison.section
    # A run that trained on every image has no test results.
    key = next(iter(comparison.compared or section.present(["val/top1", "train/top1"])), None)
    if key is None:
        return []
    metric = section.metric(key)
    groups = [group for group in section.groups if group.values(key)]
    groups.sort(key=lambda group: fmean(group.values(key)))

    def result(group: Group) -> str:
        unit = "%" if metric.percent else ""
        return as_text(group.estimate(key), metric.digits) + unit

    lowest, highest = groups[0], groups[-1]
    if lowest is highest:
        seeds = counted(len(lowest.runs), "seed")
        return [f"For {section.label(lowest)}, the {metric.name} is {result(lowest)}, from {seeds}."]
    return [
        f"The {metric.name} ranges from {result(lowest)} for {section.label(lowest)} "
        f"to {result(highest)} for {section.label(highest)}."
    ]


def interval_note(comparison: Comparison) -> str:
    findings = comparison.findings
    has_folds = any(finding.contrast.folds for finding in findings)
    note = f"The {CONFIDENCE:.0%} intervals allow for chance in {'training' if has_folds else 'the seeds'}"
    units = dict.fromkeys(finding.unit for finding in findings if finding.contrast.images)
    if units:
        note += f" and in the choice of test {' or '.join(map(plural, units))}"
    if "group" in units:
        note += ", and count groups rather than images"
    if comparison.primary and len(findings) > 2:
        note += f". The primary one holds by itself, and the other {len(findings) - 1} hold together"
    elif len(findings) > 1 and not comparison.primary:
        note += f". They are widened so that the {len(findings)} of them hold together"
    return f"{note}."


def data_notes(section: Section) -> Iterator[str]:
    """State how many groups the test images come in, and how many images were left out as leaks."""

    def counts(key: str) -> list[int]:
        return sorted({int(count) for run in section.runs if (count := run.number(key))})

    def span(numbers: Sequence[int], noun: str) -> str:
        most = counted(numbers[-1], noun)
        return most if len(numbers) == 1 else f"{numbers[0]:,} to {most}"

    if groups := counts("data/test_groups"):
        yield f"The test images come in {span(groups, 'group')}."
    for split, name, elsewhere in (("test", "test", "training"), ("val", "validation", "training or test")):
        if left_out := counts(f"data/{split}_left_out"):
            yield (
                f"The results leave out {span(left_out, f'{name} image')}. Each is a copy of a {elsewhere} "
                "image, shares a group with one, or was seen by the starting weights."
            )
    for evaluation, title in zip(EVALUATIONS, ("Few-shot learning", "Retrieval"), strict=True):
        if classes := counts(f"{evaluation}/class_count"):
            is_unseen = all(run.results.get(f"{evaluation}/unseen", True) for run in section.runs)
            seen = "that training left out" if is_unseen else "that were not all left out of training"
            yield f"{title} is measured on {span(classes, 'class')} {seen}."
    if all(run.results.get("data/test_count") == 0 for run in section.runs) and not unseen_metrics(section):
        yield "No images were held out for testing, so there are no test results."


def how_to_find_groups(section: Section, folders: Sequence[str]) -> str:
    """Return the commands that give a report on these folders the groups of a section's test images."""
    run = section.first
    trained, overrides = str(run.path), []
    if "source" in run.record:
        trained = run.record["source"]["path"]
        overrides = [word for word in run.overrides if word.startswith("dataset.")]
    folder = f"outputs/groups-{run.inputs.get('test', '')[:6]}"
    evaluate = ["hypexp", "eval", f'run="{trained}"', *overrides, f"hydra.run.dir={folder}"]
    runs = ",".join(f'"{each}"' for each in (*folders, folder))
    report = ["hypexp", "report", f"runs=[{runs}]"]
    return printable(
        "These runs did not save the groups of their test images, so there are no verdicts. To get them, "
        f"evaluate one run and add it to the report: {shlex.join(evaluate)} && {shlex.join(report)}"
    )


def caveats(comparison: Comparison) -> Iterator[str]:
    """Point out anything other than the models that could explain a difference."""
    section, findings = comparison.section, comparison.findings
    yield from _second_changes(comparison)
    for group in section.groups:
        if group.collapsed_runs:
            yield (
                f"Training collapsed in {len(group.collapsed_runs)} of {counted(len(group.runs), 'run')} of "
                f"{comparison.name(group)}, which ended over {COLLAPSE:g} points below the best one. "
                f"Try {remedy_for_collapse(group.settings.get('warmup'))}."
            )
    classifies = "model.name" in section.first.settings
    if classifies and not _scale_was_tuned(section):
        if any(_differ_in_scale(model, base) for model, base in comparison.pairs):
            yield (
                "The logits' scale was not tuned. A hyperbolic head's logits are four times as large as a "
                "linear head's even at a curvature near 0, and that alone can cause a difference. "
                "`hypexp compare` can tune the scale."
            )
    elif classifies:
        both_changed = [
            each
            for each in findings
            if (each.model.geometry, each.base.geometry) == (CURVED, FLAT)
            and each.base.settings.get("model.head") != "spherical"
            and not each.model.settings.get("model.riemannian_gradient")  # No flat model has that factor.
        ]
        unsplit = [each for each in both_changed if not comparison.steps(each)]
        if unsplit:
            curved, flat = (
                listed(dict.fromkeys(map(comparison.name, side)))
                for side in zip(*((each.model, each.base) for each in unsplit), strict=True)
            )
            yield (
                f"Both clipping and curvature set {curved} apart from {flat}. To tell the two effects "
                "apart, add clipped_euclidean with the same settings."
            )
    if any(metric.endswith("/mistake_severity") for metric in comparison.metrics):
        yield (
            "A model that makes additional mild mistakes gets a better severity. Read the severity beside "
            "top-1 accuracy, or use the tree distance."
        )
    if any("/knn/" in each.metric and each.model.geometry[1] != each.base.geometry[1] for each in findings):
        yield (
            "Clipping normalises one model's features, which gives it an advantage under the knn score. "
            f"{FAIR_KNN} treats both models alike."
        )
    without_images = [
        each.definition.name
        for each in findings
        if each.metric.startswith(TESTED) and each.difference.interval and not each.contrast.images
    ]
    if without_images:
        yield (
            f"The intervals for {listed(dict.fromkeys(without_images))} allow for the seeds only, and may be "
            "too narrow. The runs saved no value for each test image."
        )


def _second_changes(comparison: Comparison) -> Iterator[str]:
    section = comparison.section
    # Where all the runs are of one model, the swept settings are what is being compared.
    on_purpose = [] if set(MODEL_KEYS) & set(section.keys) else section.keys
    changes = {}
    for model, base in comparison.pairs:
        # A model may have a setting in its name, as "euclidean loss=hxe" has.
        names = f"{model.model} {base.model}"
        keys = [setting_name(key) for key in other_changes(section, model, base) if key not in on_purpose]
        if unnamed := [key for key in keys if f" {key}=" not in names]:
            changes[model.name, base.name] = unnamed
    for (one, other), keys in changes.items():
        yield (
            f"{one} and {other} also differ in {', '.join(keys)}, so the difference between them may not be "
            "due to their geometry."
        )


def _differ_in_scale(model: Group, base: Group) -> bool:
    heads = {group.settings.get("model.head") for group in (model, base)}
    return model.geometry[0] != base.geometry[0] and heads != {"ganea", "flat"}


def _scale_was_tuned(section: Section) -> bool:
    return not {"model.temperature", "loss.temperature"}.isdisjoint(section.selected)


def _verdict(finding: Finding, comparison: Comparison) -> str:
    model, base = comparison.name(finding.model), comparison.name(finding.base)
    opening, amount = f"In {finding.definition.name},", amount_of(finding)
    if finding.verdict is None:
        return f"{opening} {model} differs from {base} by {amount}."
    if finding.verdict == "undecided":
        return (
            f"{opening} it is undecided whether {model} is better or worse than {base}. "
            f"The difference is {amount}. {what_is_known(finding)}"
        )
    relation = "equivalent to" if finding.verdict == "equivalent" else f"{finding.verdict} than"
    sentences = f"{opening} {model} is {relation} {base}. The difference is {amount}"
    assert finding.difference.interval
    if finding.verdict == "equivalent" or max(map(abs, finding.difference.interval)) < finding.margin:
        sentences += f", which is within the margin of ±{finding.margin:g}"
    return f"{sentences}."


def misled(group: Group) -> str:
    return _WITHHELD["short trials"].format(model=printable(group.name))


def why_withheld(finding: Finding) -> str:
    assert finding.withheld
    reason, blamed = _WITHHELD[finding.withheld], finding.blamed
    if blamed is None:
        return reason
    masked = f"{blamed.masked_runs} of {counted(len(blamed.runs), 'run')}"
    return reason.format(model=printable(blamed.name), masked=masked)


def what_is_known(finding: Finding) -> str:
    """Say of an undecided difference how large a gain is ruled out, and what would decide it."""
    if finding.withheld:
        return why_withheld(finding)
    if not finding.contrast.has_spread:
        return "A verdict needs two seeds or more."
    if not finding.difference.interval:
        return "Every seed gave the same difference, so there is no interval."
    gain = max(finding.definition.direction * end for end in finding.difference.interval)
    ruled_out = f"A gain above {as_text(gain, finding.definition.digits)}"
    ruled_out += " points is ruled out." if finding.definition.percent else " is ruled out."
    remedies = [counted(finding.more_seeds, "more seed")] if finding.more_seeds else []
    if finding.more_images:
        more = "more" if finding.contrast.folds else "more test"
        remedies.append(counted(finding.more_images, f"{more} {finding.unit}"))
    if remedies:
        return f"{ruled_out} About {' or '.join(remedies)} would decide it."
    if finding.contrast.images:
        return f"{ruled_out} To decide it would take both more seeds and more test {plural(finding.unit)}."
    return f"{ruled_out} No feasible number of seeds would decide it."


def footnotes(comparison: Comparison) -> list[str]:
    """Explain each mark beside a verdict: why an interval that excludes zero gives no win."""
    reasons = group_by([each for each in comparison.findings if each.is_withheld_win], why_withheld)
    if len(reasons) == 1:
        return [f"† {reason}" for reason in reasons]
    return [
        f"† For {listed(dict.fromkeys(each.definition.name for each in findings))}: {reason}"
        for reason, findings in reasons.items()
    ]


def marked_verdict(finding: Finding) -> str:
    return f"{finding.verdict or ''}{'†' if finding.is_withheld_win else ''}"


def amount_of(finding: Finding, with_verdict: bool = False) -> str:
    """Return a difference in words, such as "+3.00 points (interval +1.76 to +4.24)"."""
    digits = finding.definition.digits
    amount = as_text(Difference(finding.difference.value), digits)
    if finding.definition.percent:
        amount += " points"
    remarks = []
    if finding.difference.interval:
        low, high = (end_as_text(end, digits) for end in finding.difference.interval)
        remarks.append(f"interval {low} to {high}")
    if with_verdict and finding.verdict:
        remarks.append(finding.verdict)
    return f"{amount} ({', '.join(remarks)})" if remarks else amount
