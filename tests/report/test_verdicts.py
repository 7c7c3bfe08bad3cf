"""From run folders with chosen numbers to the sentences that a report opens with."""

import numpy as np
import pandas as pd
import pytest

from hypexp.analysis.analyse import analyse
from hypexp.analysis.recommendation import recommend
from hypexp.analysis.statistics import Difference, Estimate
from hypexp.config.report import ReportConfig
from hypexp.report.answer import choice
from hypexp.report.curvature import curvature_sentences
from hypexp.report.figures.forest import draw_forest, forest_text
from hypexp.report.sentences import footnotes
from hypexp.report.tables import as_text, to_latex
from tests.report.made_up import attack_results, ood_results, report_on, table, write_run, write_seeds


def write_images(root, model, columns_by_seed, results=None, parts=(), **settings):
    for seed, columns in enumerate(columns_by_seed):
        own = {"test/top1": 100 * np.mean(columns["correct"]), "val/top1": 50} | (results or {})
        own |= {key: np.nanmean(values) for key, values in columns.items() if "/" in key}
        folder = write_run(root, own, {"model": model, "seed": seed, **settings}, parts=parts)
        pd.DataFrame(columns).to_csv(folder / "test_images.csv", index_label="index")


def write_accuracies(root, model, accuracies, **settings):
    for seed, top1 in enumerate(accuracies):
        write_run(root, {"test/top1": top1, "train/top1": top1}, {"model": model, "seed": seed, **settings})


def right(*counts, images=1000):
    return [{"correct": 1 * (np.arange(images) < count)} for count in counts]


def test_a_gain_is_split_between_clipping_and_curvature(tmp_path):
    counts = {
        "euclidean": (700, 701, 699),
        "clipped_euclidean": (800, 800, 800),
        "clipped_hnn": (801, 800, 801),
    }
    for model, own in counts.items():
        write_images(tmp_path, model, right(*own), **{"model.temperature": 1.0})
        write_run(tmp_path, {"test/top1": 99, "val/top1": 1}, {"model": model, "model.temperature": 0.25})
    (chapter,) = report_on(tmp_path, baseline="euclidean", select="model.temperature").chapters
    _, sentence = chapter.findings
    assert sentence.startswith("In accuracy, clipped_hnn is better than euclidean. The difference is +10.07 ")
    assert "Clipping accounts for +10.00 points (" in sentence
    assert "better), and curvature for +0.07 points (" in sentence and sentence.endswith("equivalent).")
    assert not any("scale" in each or "seeds only" in each for each in chapter.caveats)
    assert chapter.comparison.confidence == pytest.approx(1 - 0.05 / 3)
    (panel,) = draw_forest(chapter.comparison).axes
    assert [text.get_text().split()[-1] for text in panel.texts] == ["better", "better", "equivalent"]
    _, *rows = forest_text(chapter.comparison, 80)
    assert all(len(row) <= 80 for row in rows) and rows[0].index("│") < rows[0].index("●")


def test_the_forest_tells_apart_rows_whose_long_names_differ_only_at_the_end(tmp_path):
    for width in (2, 64):
        write_seeds(tmp_path, [98, 99], {"model": "clipped_hnn", "model.embedding_dim": width})
        for temperature in (0.05, 0.5):
            settings = {"model.embedding_dim": width, "model.temperature": temperature}
            write_seeds(tmp_path, [80, 90], {"model": "vanilla_hnn", **settings})
    comparison = report_on(tmp_path).chapters[0].comparison
    (panel,) = draw_forest(comparison).axes
    labels = [label.get_text() for label in panel.get_yticklabels()]
    assert len(set(labels)) == 4 and sum(label.endswith("temperature=0.05") for label in labels) == 2
    _, *rows = forest_text(comparison, 80)
    assert all(label in row for label, row in zip(labels, rows, strict=True))


@pytest.mark.parametrize(
    ("counts", "images", "remedy"),
    [((84, 84, 84), 100, "more test images would decide"), ((830, 900, 860), 1000, "more seeds")],
)
def test_an_undecided_verdict_says_what_would_decide_it(tmp_path, counts, images, remedy):
    write_images(tmp_path, "euclidean", right(*[0.82 * images] * 3, images=images))
    write_images(tmp_path, "clipped_hnn", right(*counts, images=images))
    (sentence,) = report_on(tmp_path).chapters[0].findings
    assert "is undecided" in sentence and "points is ruled out" in sentence and remedy in sentence


def test_a_model_that_masks_its_gradients_cannot_win_and_each_footnote_names_its_results(tmp_path):
    for seed, audit in enumerate(("clear", "masked", "clear")):
        flat = attack_results({0.1: 30 + seed}) | {"test/ece": 9 + seed / 10, "attack/audit/verdict": "clear"}
        ball = attack_results({0.1: 60 - seed}) | {"test/ece": 2 - seed / 10, "attack/audit/verdict": audit}
        for model, results, calibrated in (("euclidean", flat, 1 + seed), ("clipped_hnn", ball, 3 - seed)):
            results |= {"test/top1": 90, "test/calibrated/ece": calibrated}
            write_run(tmp_path, results, {"model": model, "seed": seed})
    metrics = ["attack/robust_top1", "test/ece", "test/calibrated/ece"]
    comparison = report_on(tmp_path, metrics=metrics).chapters[0].comparison
    assert [each.verdict for each in comparison.findings] == ["undecided"] * 3
    masked, scale = footnotes(comparison)
    assert masked.startswith("† For robust accuracy: clipped_hnn masks its gradients in 1 of 3 runs,")
    assert scale.startswith("† For calibration error as trained: No such difference shows after")


@pytest.mark.parametrize(
    ("model", "thetas", "phrases"),
    [
        ("clipped_hnn", (2, 2), ["lives on a sphere", "θ = 2.00, 40% are at the clip"]),
        ("vanilla_hnn", (4, 6), ["uses the distance", "θ = 4.00 to 6.00, 40% are at the boundary"]),
        ("vanilla_hnn", (0.2, 0.7), ["is nearly flat"]),
        ("clipped_euclidean", (), ["has no hyperbolic head: 40% of its features are at the clip"]),
        ("euclidean", (), ["has no hyperbolic head: its features are not clipped"]),
    ],
)
def test_it_says_where_a_models_features_lie(tmp_path, model, thetas, phrases):
    measured = {"at_clip_percent": 40, "own_length_top1": 90, "one_length_top1": 80}
    measured |= {"delta_rel": 0.3, "delta_rel_gaussian": 0.4}
    if thetas:
        measured |= {"theta_q10": thetas[0], "theta_median": thetas[0], "theta_q90": thetas[1]}
    results = {f"geometry/{key}": value for key, value in measured.items()}
    write_seeds(tmp_path, [90], {"model": model}, results=results)
    (analysis,) = analyse(ReportConfig(runs=str(tmp_path))).sections
    (sentence,) = curvature_sentences(analysis.section)
    assert all(phrase in sentence for phrase in phrases), sentence


def test_a_model_cannot_win_on_the_seeds_that_survived(tmp_path):
    write_images(tmp_path, "euclidean", right(700, 701, 699, 700))
    write_images(tmp_path, "clipped_hnn", right(900, 901, 900))
    assert "is better" in report_on(tmp_path).chapters[0].findings[0]
    write_run(tmp_path, {}, {"model": "clipped_hnn", "seed": 3}, status="failed")
    (sentence,) = report_on(tmp_path).chapters[0].findings
    assert "is undecided" in sentence and "Some seeds failed" in sentence


@pytest.mark.parametrize(("trained", "collapsed"), [(11, True), (97, False)])
def test_a_collapsed_seed_is_named_in_place_of_a_call_for_more_seeds(trained, collapsed, tmp_path):
    write_seeds(tmp_path, [98, 98.2, 98.1, 97.9], {"model": "euclidean"}, results={"train/top1": 99})
    write_seeds(tmp_path, [99, 99.2, 99.1], {"model": "clipped_hnn"}, results={"train/top1": 99})
    write_run(tmp_path, {"test/top1": 10, "train/top1": trained}, {"model": "clipped_hnn", "seed": 3})
    (chapter,) = report_on(tmp_path).chapters
    assert "is undecided" in chapter.findings[0]
    assert ("would decide it" not in chapter.findings[0]) == collapsed
    assert any("collapsed in 1 of 4 runs of clipped_hnn" in each for each in chapter.caveats) == collapsed


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_warm_up_is_advised_only_to_a_model_without_one(warmup, tmp_path):
    write_accuracies(tmp_path, "euclidean", [98, 98.2], warmup=warmup)
    write_accuracies(tmp_path, "clipped_hnn", [99, 99.2, 10], warmup=warmup)
    (caveat,) = [each for each in report_on(tmp_path).chapters[0].caveats if "collapsed" in each]
    assert "lower rate" in caveat and ("warmup=1" in caveat) == (warmup == 0)


@pytest.mark.parametrize(
    ("simple", "complicated", "expected"),
    [
        ([21, 81.5, 80.8, 81], [86.1, 86.3, 86, 86.7], "clipped_hnn"),
        ([81.2, 81.5, 80.8, 81], [21, 86.3, 86, 86.7], "clipped_hnn"),
        ([21, 86.4, 85.9, 86.6], [86.1, 86.3, 86, 86.7], "euclidean"),
        ([21, 20, 86.4, 86.6], [86.1, 86.3, 86, 86.7], "clipped_hnn"),
    ],
)
def test_a_collapsed_seed_shields_no_model_from_being_beaten(simple, complicated, expected, tmp_path):
    write_accuracies(tmp_path, "euclidean", simple)
    write_accuracies(tmp_path, "clipped_hnn", complicated)
    assert recommend(report_on(tmp_path).chapters[0].comparison, "test/top1").name == expected


@pytest.mark.parametrize(
    ("masked", "expected"),
    [
        ([], "Use euclidean, which did best."),
        (["euclidean", "clipped_hnn"], "Use euclidean, which did best."),
        (
            ["euclidean"],
            "The recommendation passes over euclidean for its masked gradients. "
            "Of the rest, use clipped_hnn, which did best.",
        ),
    ],
)
def test_a_recommendation_names_the_models_that_it_passes_over(masked, expected, tmp_path):
    key = "attack/robust_top1"
    for model, values in {"euclidean": [82, 82.2], "clipped_hnn": [75, 75.3]}.items():
        audit = {"attack/audit/verdict": "masked" if model in masked else "clear"}
        for seed, value in enumerate(values):
            write_run(tmp_path, attack_results({0.2: value}) | audit, {"model": model, "seed": seed})
    comparison = report_on(tmp_path).chapters[0].comparison
    assert choice(recommend(comparison, key), comparison.section, key) == expected


@pytest.mark.parametrize(("scaled", "expected"), [(2.0, "undecided"), (6.0, "better")])
def test_calibration_is_not_credited_with_the_logits_scale(tmp_path, scaled, expected):
    for seed, noise in enumerate([-0.1, 0, 0.1]):
        for model, ece, after in (("euclidean", 20 + noise, scaled + noise), ("clipped_hnn", 3, 2)):
            results = {"test/top1": 90, "test/ece": ece, "test/calibrated/ece": after}
            write_run(tmp_path, results, {"model": model, "seed": seed})
    findings = report_on(tmp_path).chapters[0].comparison.findings
    assert {each.metric: each.verdict for each in findings}["test/ece"] == expected


def test_more_seeds_are_not_promised_a_verdict_that_would_be_withheld(tmp_path):
    for seed, noise in enumerate([-1, 0, 1]):
        for model, ece in (("euclidean", 5 + noise), ("clipped_hnn", 3)):
            results = {"test/top1": 90, "test/ece": ece, "test/calibrated/ece": 2 + noise * ece / 100}
            write_run(tmp_path, results, {"model": model, "seed": seed})
    chapter = report_on(tmp_path).chapters[0]
    finding = next(each for each in chapter.comparison.findings if each.metric == "test/ece")
    assert (finding.verdict, finding.more_seeds) == ("undecided", None)
    assert any("only if a difference also showed" in sentence for sentence in chapter.findings)


def test_knn_is_compared_with_normalised_features(tmp_path):
    for model in ("euclidean", "clipped_hnn"):
        write_run(tmp_path, ood_results({"svhn": "svhn"}, 80, ("knn", "knn_normalised")), {"model": model})
    assert report_on(tmp_path).chapters[0].comparison.metrics == ["ood/mean/knn_normalised/auroc"]
    caveats = report_on(tmp_path, metrics="ood/mean/knn/auroc").chapters[0].caveats
    assert any("normalises one model" in each for each in caveats)


def test_a_second_change_is_pointed_out(tmp_path):
    write_run(tmp_path, {"test/top1": 95}, {"model": "vanilla_hnn", "optimizer": "sgd", "lr": 0.01})
    write_run(tmp_path, {"test/top1": 99}, {"model": "clipped_hnn", "optimizer": "adam", "lr": 0.005})
    (caveat,) = report_on(tmp_path).chapters[0].caveats
    assert caveat.startswith("clipped_hnn and vanilla_hnn also differ in optimizer, lr")


def recorded_metric(name, **traits):
    return {"kind": "metric", "name": name, "title": name.upper(), "reads": [], "digest": "a", **traits}


@pytest.mark.parametrize(
    ("ours", "higher_is_better", "margin", "expected"),
    [
        ([0.80, 0.81, 0.82], True, None, "better"),
        ([0.80, 0.81, 0.82], False, None, "worse"),
        ([0.49, 0.50, 0.51], True, 0.05, "equivalent"),
        ([0.49, 0.50, 0.51], True, None, "undecided"),
    ],
)
def test_a_users_metric_is_judged_by_its_own_direction_and_margin(
    tmp_path, ours, higher_is_better, margin, expected
):
    metric = recorded_metric("f1", higher_is_better=higher_is_better, margin=margin)
    for model, values in (("euclidean", [0.5] * 3), ("clipped_hnn", ours)):
        for seed, value in enumerate(values):
            write_run(tmp_path, {"test/f1": value}, {"model": model, "seed": seed}, parts=[metric])
    report = report_on(tmp_path)
    (chapter,) = report.chapters
    assert [finding.verdict for finding in chapter.comparison.findings] == [expected]
    assert chapter.findings[0].startswith("In F1, ") and table(report, "results").headings[-1] == "F1"
    assert "The intervals for F1 allow for the seeds only" in chapter.caveats[-1]


def test_a_users_metric_with_a_value_for_each_image_allows_for_the_test_images(tmp_path):
    parts = [recorded_metric("height", higher_is_better=False, margin=0.05)]
    heights = np.where(np.arange(400) < 300, np.nan, np.arange(400) % 3 + 1)
    for model, own in (("euclidean", heights), ("clipped_hnn", np.minimum(heights, 2))):
        write_images(tmp_path, model, [{"correct": 1 * np.isnan(own), "test/height": own}] * 2, parts=parts)
    (finding,) = report_on(tmp_path, metrics="test/height").chapters[0].comparison.findings
    assert finding.verdict == "better"
    assert finding.contrast.image_variance == pytest.approx(0.33 * 0.67 / 100, rel=0.01)


def test_runs_that_compare_no_models_open_with_their_result(tmp_path):
    write_seeds(tmp_path, [90, 92], {"r": 1.0})
    assert report_on(tmp_path).chapters[0].findings == [
        "For clipped_hnn, the accuracy is 91.00 ± 1.41%, from 2 seeds."
    ]
    write_seeds(tmp_path, [80, 80], {"r": 2.0})
    assert report_on(tmp_path).chapters[0].findings == [
        "The accuracy ranges from 80.00% for r=2 to 91.00 ± 1.41% for r=1."
    ]


def test_a_deviation_is_printed_only_where_something_varied():
    assert [as_text(Estimate(5, each), 2) for each in (0.0, None, 0.5)] == ["5.00", "5.00", "5.00 ± 0.50"]


@pytest.mark.parametrize(
    ("difference", "text"),
    [
        (Difference(-0.5, (-1, -0.004)), "−0.50 [−1.00, −0.00]"),
        (Difference(-0.001, (-1, 0.004)), "+0.00 [−1.00, +0.00]"),
        (Difference(-0.0, (-0.0, 0.0)), "+0.00 [+0.00, +0.00]"),
    ],
)
def test_an_interval_ends_on_the_side_of_zero_that_its_verdict_says(difference, text):
    assert as_text(difference, 2) == text


def test_latex_has_a_label_and_no_path(tmp_path):
    results = {"data/source": "copy of mnist at /home/me/my sets/digits"}
    write_seeds(
        tmp_path, [90, 92], {"experiment_name": "accuracy_mnist", "dataset.name": "mnist"}, results=results
    )
    report = report_on(tmp_path)
    latex = to_latex(table(report, "results"), report.chapters[0].caption, report.chapters[0].name)
    assert r"\label{tab:mnist_train_results}" in latex and "Training on a copy of mnist in digits." in latex
    assert "/home" not in latex and "used a copy of mnist in digits" in latex


def test_panels_of_one_metric_share_their_axis(tmp_path):
    for model in ("euclidean", "clipped_hnn"):
        for dim in (2, 64):
            for lr in (0.01, 0.03, 0.1):
                write_run(
                    tmp_path, {"test/top1": dim + lr}, {"model": model, "model.embedding_dim": dim, "lr": lr}
                )
    first, second = report_on(tmp_path).chapters[0].pictures[0].source().axes
    assert first.get_ylim() == second.get_ylim()
