from dataclasses import asdict

import numpy as np
import pytest
import torch

from hypexp.commands.inputs import digest_of_weights
from hypexp.config import identity
from hypexp.config.plain import flatten, from_plain
from hypexp.config.train import TrainConfig
from hypexp.data.cache import read_once, reading_once


def digest(inputs=(), **changes):
    config = asdict(TrainConfig())
    for key, value in changes.items():
        section, _, name = key.rpartition("__")
        (config[section] if section else config)[name] = value
    return identity.job_digest("train", identity.result_settings("train", config), dict(inputs))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"lr": 0.2},
        {"c": 2.0},
        {"precision": "bfloat16"},
        {"accumulate": 2},
        {"dataset__limit": 9},
    ],
    ids=str,
)
def test_what_can_change_a_result_changes_the_digest(change):
    assert digest(**change) != digest()


@pytest.mark.parametrize(
    "change",
    [{"device": "cpu"}, {"kernels": "torch"}, {"wandb__project": "x"}, {"dataset__path": "/x"}, {"r": 2.0}],
    ids=str,
)
def test_what_cannot_does_not(change):
    assert digest(**change) == digest()


def test_one_number_has_one_spelling():
    assert digest(attack__name="fgsm", eps="1/4") == digest(attack__name="fgsm", eps=0.25)
    assert digest(lr=1) == digest(lr=1.0)


def test_content_counts_by_its_role_and_an_ood_set_not_by_its_name():
    assert digest({"train": "a", "test": "b"}) != digest({"train": "b", "test": "a"})
    assert digest({"ood/x": "a", "ood/y": "b"}) == digest({"ood/p": "b", "ood/q": "a", "validation": ""})
    assert digest({"ood/x": "a"}) != digest({"ood/x": "b"})


def test_a_setting_that_a_config_predates_takes_its_default():
    config = asdict(TrainConfig())
    older = {key: value for key, value in config.items() if key not in ("refresh_batches", "adversarial")}
    assert identity.result_settings("train", older) == identity.result_settings("train", config)


def test_every_listed_key_is_a_setting():
    known = {
        "ranks",
        "images",
        "run",
        "allow_unfinished",
        *flatten(asdict(from_plain(TrainConfig, {}))),
        *flatten(asdict(identity.EmbedConfig())),
        "wandb",
    }
    assert {*identity.EXECUTION, *identity.LOCATIONS, *identity.BATCH_PIECES} <= known


def test_a_list_is_not_a_sweep():
    words = ["-m", "eps=[0,0.1]", "+seed=0,1", "lr=range(1,3)", "model.widths=[1,2,3],[4,5,6]", "r=1"]
    assert identity.swept_keys(words) == ["lr", "model.widths", "seed"]


def test_an_arrays_digest_ignores_its_layout_in_memory():
    values = np.arange(6).reshape(2, 3)
    assert identity.digest_of(np.asfortranarray(values)) == identity.digest_of(values)
    assert identity.digest_of(values.T) != identity.digest_of(values)


def test_weights_of_any_dtype_are_digested_by_their_values():
    state = {"weight": torch.ones(2, 2, dtype=torch.bfloat16), "steps": torch.tensor(3)}
    assert digest_of_weights(state) == digest_of_weights({key: each.clone() for key, each in state.items()})
    assert digest_of_weights(state) != digest_of_weights(state | {"steps": torch.tensor(4)})


def test_what_a_job_digests_is_read_once_and_never_kept_for_the_next_job():
    read = read_once(lambda path: object())
    with reading_once():
        first, other = read("a"), read("b")
        assert read("a") is first is not other
    with reading_once():
        assert read("b") is not other
