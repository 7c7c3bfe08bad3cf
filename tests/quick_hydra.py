"""Spares Hydra work that changes no config, and that was most of a tiny job's time.

The tests that start a process of their own use Hydra as it is.
"""

from functools import cache

from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore

from hypexp import registry
from hypexp.jobs import choices


def skip_repeated_work(patch):
    get_mode, schema_node = Hydra.get_mode, choices._schema_node

    def typed_mode(self, config_name, overrides):
        """Hydra composes everything twice, the first time only to look for this setting."""
        return (
            get_mode(self, config_name, overrides)
            if any("hydra.mode" in each for each in overrides)
            else None
        )

    def parts_settings():
        return tuple(
            (kind, *part.settings) for kind in registry.KINDS for part in registry.components(kind).values()
        )

    built = cache(lambda schema, _: schema_node(schema))
    patch.setattr(Hydra, "get_mode", typed_mode)
    patch.setattr(choices, "_schema_node", lambda schema: built(schema, parts_settings()))
    # Each composition would copy the schemas of all the commands that this process has run.
    patch.setattr(ConfigStore, "__deepcopy__", lambda self, memo: self, raising=False)
