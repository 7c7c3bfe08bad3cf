from typing import Annotated

import pytest

from hypexp import register
from hypexp.config.reference import describe_settings
from hypexp.config.train import TrainConfig
from hypexp.jobs.catalogue import COMMANDS
from hypexp.registry import table


@pytest.mark.parametrize("command", COMMANDS)
def test_every_setting_is_explained_in_whole_sentences(command):
    settings = describe_settings(COMMANDS[command].schema)
    assert [key for key, setting in settings.items() if not setting.text.endswith(".")] == []


def test_a_components_setting_is_explained_by_its_annotation(monkeypatch):
    monkeypatch.setitem(table._TABLE, "loss", dict(table.components("loss")))

    @register.loss("explained")
    def explained(logits, sharpness: Annotated[float, "How sharp it is."] = 2.0):
        return logits

    assert describe_settings(TrainConfig)["loss.sharpness"] == (2.0, "How sharp it is.")
