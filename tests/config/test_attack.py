from dataclasses import asdict

import pytest

from hypexp.config.attack import AdversarialSettings, AttackSettings, check_eps, parse_eps, parse_eps_list
from hypexp.errors import UserError


@pytest.mark.parametrize(
    ("typed", "label", "value"),
    [("8/255", "8/255", 8 / 255), (" 0.4 / 255", "0.4/255", 0.4 / 255), (0.1, "0.1", 0.1), (1, "1", 1)],
)
def test_eps_is_a_number_or_a_fraction(typed, label, value):
    assert parse_eps(typed, "linf") == (label, value)


@pytest.mark.parametrize(
    ("typed", "phrase"),
    [
        (8, "Did you mean eps=8/255"),
        ("8/2", "Try eps=8/255"),
        (-0.1, "from 0 up"),
        ("nan", "from 0 up"),
        ("1/0", "not a number"),
        ("1/2/3", "not a number"),
        (True, "not a number"),
        ([], "empty"),
        ([0.5, "1/2"], "twice"),
        ([0.1, 4], "eps=4/255"),
    ],
)
def test_a_bad_eps_is_refused(typed, phrase):
    with pytest.raises(UserError, match=phrase):
        parse_eps_list(typed, "linf")


def test_an_l2_eps_may_exceed_1_and_lists_are_sorted():
    assert [eps.value for eps in parse_eps_list([3, 0, "1/2"], "l2")] == [0, 0.5, 3]


def test_eps_without_an_attack_is_refused():
    with pytest.raises(UserError, match=r"adversarial\.eps"):
        check_eps(0.1, AttackSettings())


@pytest.mark.parametrize(
    ("kind", "values", "phrase"),
    [
        (AttackSettings, {"name": "pgd", "norm": "l1"}, "linf, l2"),
        (AttackSettings, {"name": "pgd", "steps": 0}, "attack.steps"),
        (AttackSettings, {"name": "pgd", "step_size": 0}, "attack.step_size"),
        (AttackSettings, {"name": "pgd", "restarts": 0}, "attack.restarts"),
        (AttackSettings, {"name": "pgd", "limit": -1}, "attack.limit"),
        (AttackSettings, {"audit": True}, "needs an attack"),
        (AdversarialSettings, {"name": "square"}, "none, fgsm, pgd"),
        (AdversarialSettings, {"name": "pgd", "eps": 0}, "adversarial=none"),
        (AdversarialSettings, {"name": "pgd", "eps": 8}, "adversarial.eps=8/255"),
    ],
)
def test_a_bad_setting_is_named(kind, values, phrase):
    with pytest.raises(UserError, match=phrase):
        kind(**values)


@pytest.mark.parametrize("kind", [AttackSettings, AdversarialSettings])
def test_completed_settings_read_back_unchanged(kind):
    settings = kind("pgd", "Linf", steps=10)
    assert (settings.norm, settings.step_size) == ("linf", 0.25)
    assert kind(**asdict(settings)) == settings
