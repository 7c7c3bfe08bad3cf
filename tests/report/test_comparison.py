from tests.report.made_up import (
    attack_results,
    ood_results,
    records,
    report_on,
    table,
    write_run,
    write_seeds,
)


def differences(root, **settings):
    return records(table(report_on(root, **settings), "differences"))


def test_a_worked_example(tmp_path):
    write_seeds(tmp_path, [92.5, 94, 95.5], {"model": "clipped_hnn"})
    write_seeds(tmp_path, [90, 91, 92], {"model": "euclidean"})
    # Seed by seed 2.5, 3 and 3.5: 3 ± t(2 degrees of freedom) · 0.5/√3 = 3 ± 4.303 · 0.2887
    assert differences(tmp_path) == [
        {
            "metric": "test top-1 %",
            "model": "clipped_hnn",
            "baseline": "euclidean",
            "difference": "+3.00 [+1.76, +4.24]",
            "verdict": "better",
        }
    ]
    (chapter,) = report_on(tmp_path).chapters
    assert chapter.findings == [
        "In accuracy, clipped_hnn is better than euclidean. "
        "The difference is +3.00 points (interval +1.76 to +4.24)."
    ]
    assert "logits' scale was not tuned" in chapter.caveats[0] and "the seeds only" in chapter.caveats[1]


def test_every_pair_unless_a_baseline_is_named(tmp_path):
    for top1, model in enumerate(["euclidean", "vanilla_hnn", "clipped_hnn"]):
        write_run(tmp_path, {"test/top1": top1}, {"model": model})
    assert len(differences(tmp_path)) == 3
    assert [tuple(row.values())[1:] for row in differences(tmp_path, baseline="clipped_hnn")] == [
        ("euclidean", "clipped_hnn", "−2.00"),
        ("vanilla_hnn", "clipped_hnn", "−1.00"),
    ]


def test_models_meet_only_at_the_same_value_of_a_setting_swept_for_both(tmp_path):
    for dim in (2, 64):
        write_run(tmp_path, {"test/top1": dim + 10}, {"model": "clipped_hnn", "model.embedding_dim": dim})
        for temperature in (0.5, 1.0):
            settings = {"model": "vanilla_hnn", "model.embedding_dim": dim, "model.temperature": temperature}
            write_run(tmp_path, {"test/top1": dim + temperature}, settings)
    assert [(row["model.embedding_dim"], row["difference"]) for row in differences(tmp_path)] == [
        ("2", "+9.50"),
        ("2", "+9.00"),
        ("64", "+9.50"),
        ("64", "+9.00"),
    ]


def test_different_attacks_and_different_ood_sets_have_no_difference(tmp_path):
    for model, eps, source in (("euclidean", 0.1, "svhn"), ("clipped_hnn", 0.2, "folder at /svhn")):
        results = {"test/top1": 90} | attack_results({eps: 50}) | ood_results({"svhn": source}, 80)
        write_run(tmp_path, results, {"model": model})
    assert [row["metric"] for row in differences(tmp_path)] == ["test top-1 %"]
    assert "cannot be compared" in table(report_on(tmp_path), "ood_msp").notes[-1]


def test_one_models_variants_are_compared_too(tmp_path):
    for depth in (20, 32):
        for gain, norm in enumerate(["frechet", "midpoint"]):
            settings = {"model": "poincare_resnet", "model.norm": norm, "model.depth": depth}
            write_run(tmp_path, {"test/top1": depth + gain}, settings)
    assert [tuple(row.values())[1:] for row in differences(tmp_path, baseline="midpoint")] == [
        (depth, "norm=frechet", "norm=midpoint", "−1.00") for depth in ("20", "32")
    ]


def test_ood_sets_of_one_name_are_averaged_only_if_their_content_is_the_same(tmp_path):
    for seed, content in enumerate(["first", "first", "second"]):
        inputs = {"train": "aa", "test": "bb", "ood/svhn": content}
        write_run(tmp_path, ood_results({"svhn": "svhn"}, 80), {"seed": seed}, inputs=inputs)
    assert [row["n"] for row in records(table(report_on(tmp_path), "ood_msp"))] == ["2", "1"]
