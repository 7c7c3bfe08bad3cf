"""The run that `wandb agent` expects of the command that it starts."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from hypexp.checks import require


@dataclass(frozen=True)
class AgentRun:
    id: str
    sweep_id: str
    parameters: dict[str, Any]

    def merged_into(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return the config with the parameters, under the names by which the sweep looks for them."""
        merged = dict(config)
        for key in self.parameters:
            # The choice model=euclidean takes the place of the section `model`.
            if isinstance(section := config.get(key), dict):
                merged |= {f"{key}.{name}": value for name, value in section.items()}
        return merged | self.parameters

    def require_passed(self, config: dict[str, Any], given: Collection[str]) -> None:
        """Refuse a job that W&B would list under values that it never got. `given` are the keys typed."""
        if any(key in given for key in self.parameters):
            return
        settings = OmegaConf.create(config)
        for key, value in self.parameters.items():
            require(
                OmegaConf.select(settings, key, default=value) == value,
                f"The W&B sweep chose {key}={value}, but its command does not pass that to hypexp.\n"
                "Add ${args_no_hyphens} to `command` in the sweep's file.",
            )


def find_agent_run() -> AgentRun | None:
    run_id, sweep_id = os.environ.get("WANDB_RUN_ID"), os.environ.get("WANDB_SWEEP_ID")
    if not (run_id and sweep_id):
        return None
    parameters = {}
    # The path is relative, so a script that changes its folder loses it. The job's config has the values too.
    path = Path(os.environ.get("WANDB_SWEEP_PARAM_PATH", ""))
    if path.is_file():
        entries = yaml.safe_load(path.read_bytes())
        parameters = {key: entry["value"] for key, entry in entries.items() if key != "wandb_version"}
    return AgentRun(run_id, sweep_id, parameters)
