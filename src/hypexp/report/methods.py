"""Describes a comparison as a paper's Methods section would."""

from collections.abc import Iterator

from hypexp.analysis.comparison import Comparison
from hypexp.analysis.metrics import get_metric
from hypexp.analysis.records import Run
from hypexp.analysis.search import CALIBRATED_LOSS, TOLERATED_EDGES, TOLERATED_SETBACK, Budget, Tuning
from hypexp.analysis.sections import distinct
from hypexp.config.compare import EACH_FOLD, EACH_RUN, ONCE, SCALE
from hypexp.config.unseen import evaluation_of
from hypexp.text import counted, listed, plural, printable, setting_value

QUANTITIES = {"lr": "the learning rate", SCALE: "the logits' scale", "r": "the clip radius r"}
# The settings that the paragraph gives, where all the models share them.
RECIPE = (
    "backbone", "model.freeze", "dataset.size", "optimizer", "epochs", "batch_size", "schedule", "keep_best",
    "patience", "dataset.shots",
)  # fmt: skip


def methods(tuning: Tuning, comparison: Comparison) -> str:
    sentences = [
        *_setup(tuning, comparison),
        *tuning.notes,
        *_search(tuning),
        *_seeds(tuning),
        *_intervals(tuning, comparison),
        *_verdicts(tuning, comparison),
    ]
    return printable(" ".join(sentences))


def _setup(tuning: Tuning, comparison: Comparison) -> Iterator[str]:
    section, design = comparison.section, tuning.design
    first = section.first
    fixed = [key for key in RECIPE if first.settings.get(key) and key not in section.selected]
    shared = [key for key in fixed if len(distinct(section.groups, key)) == 1]
    recipe = listed(f"{key}={setting_value(key, first.settings[key])}" for key in shared)
    version = first.record["versions"].get("hypexp")  # A copy that was never installed has none.
    program = f"hypexp {version}" if version else "hypexp"
    models = listed(
        each.name if each.name == each.model else f"{each.name} ({each.model})" for each in section.groups
    )
    yield (f"Using {program}, we compared {models} on {section.short_source}, with {recipe}.")

    if evaluation := evaluation_of(comparison.primary_metric):
        yield from _on_classes(first, evaluation, design.refit)
        return
    tested = counted(first.results["data/test_count"], "image")
    if groups := first.results.get("data/test_groups"):
        tested += f" in {counted(groups, 'group')}"
    if design.folds:
        anew = (
            ", which were drawn anew for each seed" if design.tuning == EACH_RUN and tuning.seeds > 1 else ""
        )
        yield f"We tested {tested} by cross-validation over {design.folds} stratified folds{anew}."
    else:
        yield f"We tested on {tested}."
    if trained := first.results.get("data/train_count"):
        images = f"{'about ' if design.folds else ''}{counted(trained, 'image')}"
        if design.refit:
            yield (
                f"Each tested run trained on {images}, which include those that its search validated on, and "
                "took the temperature that calibrated the search's winner."
            )
        else:
            yield (
                f"Each tested run trained on {images}, and was calibrated on "
                f"{first.results['data/val_count']:,} others."
            )


def _on_classes(run: Run, evaluation: str, refit: bool) -> Iterator[str]:
    results, settings = run.results, run.settings
    classes = counted(results[f"{evaluation}/class_count"], "class")
    seen = "that training left out" if results[f"{evaluation}/unseen"] else "that training had seen"
    yield f"We tested on {counted(results[f'{evaluation}/count'], 'image')} of {classes} {seen}."
    if evaluation == "fewshot":
        yield (
            f"Every model met the same {settings['fewshot.episodes']:,} episodes, with up to "
            f"{settings['fewshot.queries']} queries for each class."
        )
    distance = "its own distance" if settings[f"{evaluation}.distance"] == "own" else "the cosine"
    yield f"Each model compared its embeddings by {distance}."
    yield (
        f"Each tested run trained on {counted(results['data/train_count'], 'image')} of "
        f"{counted(results['data/class_count'], 'class')}, which {'include' if refit else 'exclude'} the "
        "classes that its search validated on."
    )


def _search(tuning: Tuning) -> Iterator[str]:
    design = tuning.design
    if not tuning.ranges:
        yield "No setting was tuned."
        return
    how_often = {ONCE: "once", EACH_FOLD: "inside each fold", EACH_RUN: "anew for each tested run"}[
        design.tuning
    ]
    yield (
        f"Each model was tuned {how_often}, and no trial was scored on an image that its winner was tested "
        "on."
    )
    if design.trial_epochs:
        yield f"A trial went through the whole schedule in {counted(design.trial_epochs, 'epoch')}."
    own = {
        f"{QUANTITIES.get(name, name)} in [{low:g}, {high:g}]": None
        for search in tuning.searches
        for name, (low, high) in search.ranges.items()
    }
    yield f"The search covered {listed(own)}, where the model has that setting and it was not fixed."
    yield "Ranges of positive values were sampled on a logarithmic scale."
    if SCALE in tuning.ranges:
        yield "Each head's logits were first brought to the spread of an unclipped linear head's."

    budget = Budget.of(design.trials)
    if not tuning.primary:  # It was made before searches had rounds.
        budget = Budget(design.trials, 0, 0, 0)
    yield (
        f"A first round of {counted(budget.first_round, 'trial')} took the middle of the ranges and Sobol "
        "points."
    )
    if budget.second_round:
        yield (
            f"A second round of {budget.second_round} was centred on its winner, and could leave the ranges."
        )
    if budget.finalists:
        yield (
            f"The best {budget.finalists} were trained again under another seed, with other validation "
            "images where those could be drawn anew, and judged by the mean of both."
        )
    if budget.steps:
        yield (
            f"Where the winner had the most extreme value tried, up to {counted(budget.steps, 'more trial')} "
            "went beyond it."
        )
    if design.criterion == CALIBRATED_LOSS:
        yield "Trials were ranked by their validation loss after temperature scaling."
    elif design.on_classes:
        yield f"Trials were ranked by their {get_metric(design.criterion).name}."
    else:
        yield f"Trials were ranked by their {get_metric(design.criterion).name}, and ties by their loss."


def _seeds(tuning: Tuning) -> Iterator[str]:
    design = tuning.design
    yield (
        "Each model was then trained with "
        f"{counted(tuning.seeds, 'new seed')}{' in each fold' if design.folds else ''}."
    )
    if len(design.looks) > 1:
        yield (
            f"The results could be looked at after {listed(map(str, design.looks))} seeds, so each look had "
            f"{100 * (1 - design.confidence):.3g}% of the 5% "
            f"({'Bonferroni' if design.has_unplanned_look else 'Pocock'})."
        )


def _intervals(tuning: Tuning, comparison: Comparison) -> Iterator[str]:
    design, kinds = tuning.design, dict.fromkeys(finding.unit for finding in comparison.findings)
    units = f"test {' or '.join(map(plural, kinds))}"
    if design.folds:
        yield (
            "Differences are paired by fold and by image, and each interval is the wider of the t intervals "
            f"over the {units} and over the folds."
        )
    else:
        paired = "class" if design.on_classes else "image"
        yield f"Differences are paired by test {paired}, and by seed where two models have the same seeds."
        yield (
            f"Each interval combines the variance over seeds with the variance over {units} that the seeds "
            "share, and weights each by its own t quantile."
        )
    if "class" in kinds:
        yield "A miss counts for the query's class, and for the nearest wrong class if that alone caused it."
    if "group" in kinds:
        yield (
            "The variance over groups is that of a jackknife which leaves out one group at a time, and its "
            "degrees of freedom come from Kish's effective number of groups."
        )
    given = [] if design.folds else ["the training images"]
    if tuning.ranges and (design.tuning == ONCE or (design.tuning == EACH_FOLD and not design.folds)):
        given.append("the chosen settings")
    if given:
        yield f"The intervals take {listed(given)} as given."


def _verdicts(tuning: Tuning, comparison: Comparison) -> Iterator[str]:
    others = sum(not finding.is_primary for finding in comparison.findings)
    if primary := comparison.primary:
        yield (
            f"The primary question, declared beforehand, was {primary.model.name} against "
            f"{primary.base.name} in {primary.definition.name}. Its interval holds at 95%."
        )
        for group, side in zip((primary.model, primary.base), tuning.design.sides, strict=False):
            if len(side) > 1:
                rivals = listed(map(tuning.name_of, side))
                yield f"Before any test, {group.name} had validated best among {rivals}."
    if others:
        which = "other intervals" if primary else "intervals"
        yield (
            f"The {which} hold together at 95%, by Bonferroni's correction for "
            f"{counted(others, 'comparison')}."
        )
    yield "A model is better or worse if the interval excludes zero."
    if primary:
        yield (
            f"That verdict is withheld if more than {TOLERATED_EDGES:.0%} of the loser's searches were still "
            "improving at the same end of a range."
        )
    if tuning.design.trial_epochs and not tuning.design.on_classes:
        yield (
            f"It is also withheld if the loser's validation accuracy fell more than {TOLERATED_SETBACK:g} "
            "points below that of its short trial."
        )
    yield (
        "It is equivalent if the interval holds zero, and two one-sided tests at the same level rule out a "
        f"difference beyond the margin, which is ±{comparison.margin:g} for percentages."
    )
