"""Every backbone, head, network, data set, augmentation, loss, attack, score and metric, by name."""

from hypexp.registry.component import KINDS, Component, call_by_name
from hypexp.registry.plugins import load_plugins
from hypexp.registry.table import axis_labels, components, find, get, titles

__all__ = [
    "KINDS",
    "Component",
    "axis_labels",
    "call_by_name",
    "components",
    "find",
    "get",
    "load_plugins",
    "titles",
]
