"""Spares Hydra work that changes no config, and that was most of a tiny job's time.

The tests that start a process of their own use Hydra as it is.
"""

from functools import cache

from hydra.core.config_store import ConfigStore

from hypexp import registry
from hypexp.jobs import choices


def skip_repeated_work(patch):
    schema_node = choices._schema_node

    def parts_settings():
        return tuple(
            (kind, *part.settings) for kind in registry.KINDS for part in registry.components(kind).values()
        )

    built = cache(lambda schema, _: schema_node(schema))
    patch.setattr(choices, "_schema_node", lambda schema: built(schema, parts_settings()))
    # Each composition would copy the schemas of all the commands that this process has run.
    patch.setattr(ConfigStore, "__deepcopy__", lambda self, memo: self, raising=False)
