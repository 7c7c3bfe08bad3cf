"""Short messages for failures that are not bugs."""

import re
import sys

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException, ValidationError

from hypexp.config.plain import unknown_setting
from hypexp.errors import SINGLE_VALUE, SINGLE_VALUE_ADVICE, UserError
from hypexp.files import is_full_disk
from hypexp.jobs.catalogue import COMMANDS
from hypexp.jobs.choices import choices_of
from hypexp.registry import KINDS

_LAUNCHER_EXTRAS = {"joblib": "hydra-joblib-launcher", "submitit": "hydra-submitit-launcher"}
# These two say nothing of the model, so a comparison does not count such a job against it.
OUT_OF_MEMORY = "Out of memory. Lower batch_size or, in training, keep it and add accumulate=2 or more."
DECODER_KILLED = "An image decoder was killed, most often for memory. Lower dataset.workers or batch_size."


class LostJobsError(RuntimeError):
    """Some of a command's jobs were killed. Unlike after a `UserError`, the command can be resumed."""


def short_message(error: BaseException, schema: type) -> str | None:
    """Return the cause and the remedy, or None for a bug, which deserves its traceback."""
    # First, since whatever met the full disk may have blamed a download or a model for it.
    if is_full_disk(error) and "Free some space" not in str(error):
        return "The disk is full. What was saved before is intact: free some space, then go on."
    if isinstance(error, UserError | LostJobsError):
        return str(error)
    if isinstance(error, HydraException | OmegaConfBaseException):
        return _config_message(error, schema)
    if isinstance(error, FileNotFoundError) and "No usable temporary directory" in str(error):
        return (
            "No temporary file can be written: the disk is full or read-only. Free some space, or set TMPDIR."
        )
    if isinstance(error, OSError) and error.filename is not None:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    if _is_out_of_memory(error):
        return OUT_OF_MEMORY
    if isinstance(error, RuntimeError) and str(error).startswith("DataLoader worker"):
        return DECODER_KILLED
    if isinstance(error, RuntimeError) and "no kernel image is available" in str(error):
        return (
            "This build of PyTorch has no code for this GPU. "
            "Install one for a newer CUDA from pytorch.org/get-started, or pass device=cpu."
        )
    if isinstance(error, ValueError) and SINGLE_VALUE in str(error):
        return SINGLE_VALUE_ADVICE
    if type(error).__module__.startswith("submitit"):
        return f"The launcher lost a job: {str(error).strip().splitlines()[0]}"
    if type(error).__module__.startswith("triton"):
        return f"A Triton kernel failed ({type(error).__name__}). Pass kernels=torch to run without them."
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    # On the CPU, torch has no exception type for it.
    return isinstance(error, RuntimeError) and "can't allocate memory" in str(error)


def _config_message(error: BaseException, schema: type) -> str:
    text = str(error).strip()
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override}. Put a value with special characters in quotes: \"key='value'\"."
        )
    if isinstance(error, MissingConfigException):
        return _unknown_choice(error, schema)
    if swept := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{swept[1]} has several values. Add -m to run a job for each; a list of eps is [a,b]."
    if unknown := re.search(r"Could not override '([^']*)'", text):
        return unknown_setting(unknown[1], schema)
    cause = error if isinstance(error, ValidationError) else error.__cause__
    if isinstance(cause, ValidationError):
        if "ListConfig" in str(cause):
            return f"{cause.full_key} is a list. Write it in brackets, such as [0.5]."
        return f"{cause.full_key}: {str(cause).splitlines()[0]}."
    return "\n".join(text.splitlines()[:2])


def _unknown_choice(error: MissingConfigException, schema: type) -> str:
    group, _, choice = str(error.missing_cfg_file).rpartition("/")
    for word, package in _LAUNCHER_EXTRAS.items():
        if group == "hydra/launcher" and choice.startswith(word):
            return f"This launcher is not installed. Install it with: pip install {package}"
    options = set(error.options or ())
    if group == "experiment":  # Hydra lists every command's.
        offered = {each.schema: choices_of(group, name) for name, each in COMMANDS.items()}
        options -= {name for names in offered.values() for name in names} - {*offered[schema]}
    remedy = f" Choose from: {', '.join(sorted(options))}." if options else ""
    own = "\nFor one of your own, add plugins=MODULE." if group in ("model", "adversarial", *KINDS) else ""
    return f"{group or 'config'}={choice} is unknown.{remedy}{own}"
