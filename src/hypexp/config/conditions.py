"""The conditions under which a setting has no effect, for settings to declare.

Each returns the reason, in words that can follow "since", or None if the setting does have an effect.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from hypexp.registry.component import KINDS, MODEL_KINDS

Values = Mapping[str, Any]


class Choice(NamedTuple):
    """A component that a config chooses."""

    section: str  # where its settings are
    kind: str
    name: str
    reads: Collection[str] | None  # its parameters; None if neither the registry nor the record knows it

    def __str__(self) -> str:
        key = self.section if self.kind == "attack" else KINDS[self.kind].key
        return f"{key}={self.name}"

    def takes(self, name: str) -> bool:
        return self.reads is None or name in self.reads


class Choices(NamedTuple):
    """A job's settings by their dotted keys, and the components that they choose."""

    values: Values
    components: list[Choice]

    def of_kind(self, *kinds: str) -> list[Choice]:
        return [choice for choice in self.components if choice.kind in kinds]

    def readers_of(self, key: str) -> list[Choice]:
        """Return the components that could take this setting. A model or a loss can take a top-level one."""
        if "." not in key:
            return self.of_kind(*MODEL_KINDS, "loss")
        return [choice for choice in self.components if choice.section == key.partition(".")[0]]

    def is_taken(self, key: str) -> bool:
        """Tell whether a chosen component has a parameter for this setting."""
        return any(choice.takes(key.split(".", 1)[-1]) for choice in self.readers_of(key))


Switch = Callable[[Values], str | None]
Condition = Callable[[str, Choices], str | None]  # It is given the setting's dotted key.


def only_with(key: str, *choices: str) -> Switch:
    """Return the switch of a setting that applies only while `key` has one of these values."""

    def switch(values: Values) -> str | None:
        if key not in values or values[key] in choices:
            return None
        return f"{key.removesuffix('.name')}={values[key]}"

    return switch


def unless_taken(key: str, choices: Choices) -> str | None:
    """Find a setting unused unless a chosen component takes it, as every component's own setting is."""
    readers = choices.readers_of(key)
    if not readers or choices.is_taken(key):
        return None
    return f"it is not read by {' or '.join(map(str, readers))}"


def unless_input(name: str, kinds: tuple[str, ...], reason: str) -> Condition:
    """Return the condition of a setting from which hypexp builds the input `name` for components of `kinds`.

    The setting is unused unless one of them takes that input, or a component takes the setting itself.
    """

    def condition(key: str, choices: Choices) -> str | None:
        networks = choices.of_kind("network")
        if not networks or choices.is_taken(key) or any(each.takes(name) for each in choices.of_kind(*kinds)):
            return None
        return reason.format(network=networks[0])

    return condition


unless_backbone = unless_input("backbone", ("network",), "{network} is a whole network and takes no backbone")
unless_head = unless_input(
    "head", ("network",), "{network} ends in its own layer, to which a head's settings do not apply"
)
unless_curvature = unless_input("curvature", MODEL_KINDS, "the model has no hyperbolic head")
unless_taxonomy = unless_input(
    "taxonomy", (*MODEL_KINDS, "loss"), "neither the model nor the loss uses the tree"
)
