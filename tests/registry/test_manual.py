"""Every example of the manual, as printed but for fewer images and epochs."""

import os
import re
import sys
import tomllib

import numpy as np
import pytest
import torch

import hypexp
from hypexp import registry
from hypexp.registry import plugins
from hypexp.runs.folder import RunFolder, find_runs
from tests.cli import PLAIN, TINY, run_cli, run_process
from tests.registry.manual import CODE, COMMANDS, DOCS, blocks

SHORT = ("epochs=2", "dataset.workers=0", "report=false")


@pytest.fixture(autouse=True)
def my_parts(plugin):
    plugin(CODE)


def test_the_manual_has_every_kind_and_a_test_for_each_command():
    assert set(re.findall(r"@register\.(\w+)", CODE)) == set(registry.KINDS)
    assert set(hypexp.register.__all__) == {*registry.KINDS, "Tuned"}
    assert len(COMMANDS) == 5


def test_a_backbone_learns_a_data_set_and_is_attacked(tmp_path):
    results = run_cli(*COMMANDS[0], *SHORT, folder=tmp_path / "run").results
    assert (results["data/source"], results["data/train_count"], results["data/test_count"]) == (
        "my_set",
        1500,
        297,
    )
    assert results["test/top1"] > 70 and results["attack/robust_top1"] < results["test/top1"] - 10
    assert results["model/parameters"] == 64 * 65 + 2 * 10 * 64  # 8 × 8 and grey, like the first image


def test_an_own_setting_is_swept(tmp_path):
    assert run_cli(*COMMANDS[1], *TINY, folder=tmp_path / "sweep").code == 0
    models = [hypexp.load(run.path) for run in find_runs([tmp_path / "sweep"])]
    assert [model.backbone.network[1].out_features for model in models] == [32, 128]


def test_a_head_gets_clipped_features_and_a_loss_is_minimised(tmp_path):
    results = run_cli(*COMMANDS[2], *TINY, "lr=1e-12", "batch_size=64", folder=tmp_path / "run").results
    head, features = hypexp.load(tmp_path / "run").head, 9 * torch.randn(3, 64)
    assert head.module[0].out_features == 16
    torch.testing.assert_close(head(features), head.module(torch.nn.functional.normalize(features)))
    # An untrained model gives each of ten classes about a tenth.
    assert results["train/loss"] == pytest.approx(0.9 * np.log(10), abs=0.05)


def test_a_network_learns_from_three_augmentations(tmp_path):
    results = run_cli(*COMMANDS[3], *SHORT, "lr=0.02", folder=tmp_path / "run").results
    assert results["test/top1"] > 50 and results["data/storage"] == "streamed"
    assert results["model/parameters"] == 32 * 65 + 10 * 33
    assert results["train/loss"] > 0.45  # the entropy of labels that are blended 4 to 1, or so


@pytest.mark.slow
def test_an_attack_and_a_score_reach_the_tables_and_a_report_without_their_plugin(tmp_path, forget_plugins):
    result = run_cli(*COMMANDS[4], *TINY, "ood.limit=20", "ood.repeats=1", folder=tmp_path / "run")
    assert "random signs in L∞" in result.out and "my_centre" in result.out
    assert 0 <= result.results["ood/mean/my_centre/auroc"] <= 100
    forget_plugins()
    assert run_cli("report", f"runs={tmp_path / 'run'}", folder=tmp_path / "report").code == 0
    assert "distance from the mean" in next((tmp_path / "report").glob("*.html")).read_text(encoding="utf-8")
    assert "my_parts" not in sys.modules


def test_help_lists_the_components_and_their_settings():
    shown = run_cli("train", "plugins=my_parts", "--help-all").out
    entries = dict(re.findall(r"^  ([\w.]+)(.*(?:\n   .*)*)", shown, re.MULTILINE))
    for kind, name in re.findall(r'@register\.(\w+)\("(\w+)"', CODE):
        if kind != "metric":  # No setting chooses a metric.
            assert name in entries[registry.KINDS[kind].key]
    assert entries["model.width"].split()[0] == "=64"


def test_an_installed_package_needs_no_plugins_setting(tmp_path, monkeypatch, forget_plugins):
    ((group, entries),) = tomllib.loads(*blocks("toml"))["project"]["entry-points"].items()
    (installed := tmp_path / "site" / "my_parts-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: my-parts\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nmy_parts = {entries['my_parts']}\nold = gone\n")
    (tmp_path / "my_parts.py").rename(installed.parent / "my_parts.py")
    monkeypatch.syspath_prepend(installed.parent)
    plugins._load_installed.cache_clear()
    with pytest.warns(UserWarning, match="plugin gone is left out"):
        assert run_cli("train", "backbone=my_net", *TINY, folder=tmp_path / "run").code == 0
    forget_plugins()
    run_cli("eval", f"run={tmp_path / 'run'}").assert_refused("plugins=my_parts")


def test_the_architecture_page_names_files_that_hold_what_it_says():
    page, root = (DOCS / "architecture.md").read_text(encoding="utf-8"), DOCS.parent / "src" / "hypexp"
    assert all((root / path).is_file() for path in re.findall(r"`([\w/]+\.py)`", page))
    named = re.findall(r"`(\w+)`, in\s+`([\w/]+\.py)`", page)
    assert len(named) >= 5
    for name, path in named:
        assert re.search(rf"(def|class) {name}\b", (root / path).read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["local", "parallel", "torchrun"])
def test_components_reach_other_processes(way, tmp_path):
    parts = ("plugins=my_parts", "dataset=my_set", "backbone=my_net", "model.width=8", "loss=my_focal")
    words = (
        "train",
        "-m",
        *parts,
        "dataset.augment=my_tilt",
        "dataset.workers=1",
        *TINY,
        *PLAIN,
        "device=cpu",
    )
    start = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1")
    command = (
        (*start, "-m", "hypexp", *words)
        if way == "torchrun"
        else ("-m", "hypexp", *words, f"hydra/launcher={way}")
    )
    # As under the installed command, the working folder is not on the path to begin with.
    environment = os.environ | {"PYTHONSAFEPATH": "1"}
    result = run_process(sys.executable, *command, "hydra.sweep.dir=sweep", cwd=tmp_path, env=environment)
    assert result.code == 0, result.out
    assert RunFolder(tmp_path / "sweep" / "0").results["model/parameters"] == 8 * 65 + 2 * 10 * 8
