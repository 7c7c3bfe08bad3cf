"""Hydra's joblib and submitit launchers, changed so that one killed job does not take the others with it."""

from importlib import import_module

from hydra.core.plugins import Plugins

_JOBLIB = "hydra_plugins.hydra_joblib_launcher.joblib_launcher"
_SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher"
_REPLACEMENTS = {
    f"{_JOBLIB}.JoblibLauncher": ("parallel", "ParallelLauncher"),
    f"{_SUBMITIT}.LocalLauncher": ("submitted", "LocalLauncher"),
    f"{_SUBMITIT}.SlurmLauncher": ("submitted", "SlurmLauncher"),
}


def replace_launchers() -> None:
    """Put a subclass in the place of each installed launcher. Hydra accepts no name outside hydra_plugins."""
    classes = Plugins.instance().class_name_to_class
    for original, (module, name) in _REPLACEMENTS.items():
        if original in classes:
            classes[original] = getattr(import_module(f"{__name__}.{module}"), name)
