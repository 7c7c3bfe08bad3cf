"""`hypexp attack`, and the attack at the end of `hypexp train`."""

from collections.abc import Sequence

import numpy as np

from hypexp.commands.inputs import open_run
from hypexp.commands.measure import save_table
from hypexp.commands.saved import open_saved
from hypexp.config.attack import EXAMPLES_FILE, NORM_TITLES, AttackConfig, AttackSettings, Eps, default_eps
from hypexp.console import log, print_table
from hypexp.evaluation.attacks.audit import Audit
from hypexp.evaluation.attacks.evaluation import Evaluation, attack_model
from hypexp.evaluation.attacks.robustness import Examples, confidence_interval, percent
from hypexp.evaluation.predictions import Columns
from hypexp.files import atomic_write
from hypexp.models.tested import ModelUnderTest
from hypexp.report.figures.adversarial import draw_eps_curve, draw_examples
from hypexp.report.figures.style import save_figure
from hypexp.runs.job import Job
from hypexp.text import counted

AUDIT_HEADINGS = {
    "fgsm": "FGSM",
    "pgd": "PGD",
    "targeted": "targeted",
    "square": "Square",
    "worst": "worst case",
}


def prepare(config: AttackConfig) -> None:
    if config.eps is None:
        config.eps = default_eps(open_run(config.run).info.name, config.attack.norm)


def run(config: AttackConfig, job: Job) -> None:
    tested, trained = open_saved(config, job)
    columns = run_attack(tested, trained.info.classes, config.attack, config.eps, job)
    save_table(tested, trained.info, columns, job)


def run_attack(
    tested: ModelUnderTest, classes: Sequence[str], settings: AttackSettings, eps: object, job: Job
) -> Columns:
    evaluation, results = attack_model(tested, settings, eps)
    job.add_results(results)
    budgets = [*evaluation.robust]
    _show_accuracies(evaluation, settings, tested.statistics, job)
    if evaluation.audit:
        _show_audit(evaluation.audit, job)
    _show_examples(evaluation.outcome.examples, classes, settings, budgets[-1], job)
    if len(budgets) > 1:
        curve = draw_eps_curve([("worst case" if evaluation.worst_case else settings.title, results)])
        job.log_image("attack/curve", save_figure(curve, job.folder / "figures" / "attack_curve"))
    return evaluation.columns(isinstance(eps, list), len(tested.test))


def _show_accuracies(evaluation: Evaluation, settings: AttackSettings, statistics: str, job: Job) -> None:
    survivors = {Eps("clean", 0.0): evaluation.outcome.correct} | evaluation.robust
    groups = evaluation.outcome.groups
    rows = [(*eps, percent(flags), *confidence_interval(flags, groups)) for eps, flags in survivors.items()]
    job.log_table("attack/table", ["label", "eps", "top1", "low", "high"], [list(row) for row in rows])
    count = len(evaluation.outcome.correct)
    remark = ", with batch statistics" if statistics == "batch" else ""
    title = (
        f"The worst case of {settings.title} and the audit's attacks"
        if evaluation.worst_case
        else settings.title
    )
    log(f"\n{title} in {NORM_TITLES[settings.norm]} on {count:,} test images{remark}")
    print_table(
        "",
        ["eps", "top-1 %", "95% interval"],
        [[label, f"{top1:.2f}", f"{low:.2f} to {high:.2f}"] for label, _, top1, low, high in rows],
    )
    if groups is not None:
        log(f"The intervals count the {counted(len(np.unique(groups)), 'group')} that these images come in.")
    zero = percent(evaluation.outcome.zero_gradient)
    log(f"{zero:.1f}% of the images have a zero gradient.")


def _show_audit(audit: Audit, job: Job) -> None:
    rows = {label: [top1[name] for name in AUDIT_HEADINGS] for label, top1 in audit.top1.items()}
    if rows:
        job.log_table(
            "attack/audit_table", ["eps", *AUDIT_HEADINGS], [[eps, *row] for eps, row in rows.items()]
        )
        log(f"\nMasking audit: top-1 % on {audit.count:,} of those images")
        print_table(
            "",
            ["eps", *AUDIT_HEADINGS.values()],
            [[eps, *(f"{top1:.1f}" for top1 in row)] for eps, row in rows.items()],
        )
    log(f"{audit.unbounded_top1:.1f}% of the images survive PGD with no limit on eps.")
    log(f"Verdict: {audit.verdict}. {audit.explanation}")


def _show_examples(
    examples: Examples, classes: Sequence[str], settings: AttackSettings, eps: Eps, job: Job
) -> None:
    arrays = {name: tensor.numpy() for name, tensor in examples._asdict().items()}
    path = job.folder / EXAMPLES_FILE
    with atomic_write(path) as file:
        np.savez_compressed(file, classes=classes, attack=settings.title, eps_label=eps.label, **arrays)
    figure = draw_examples([("", path)])
    job.log_image("attack/examples", save_figure(figure, job.folder / "figures" / "attack_examples"))
