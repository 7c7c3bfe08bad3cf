"""The reference of every command's settings, from the explanations that `--help-all` prints."""

from hydra.types import RunMode
from omegaconf import OmegaConf

from hypexp.config.plain import flatten
from hypexp.config.reference import Setting, as_typed, describe_settings
from hypexp.jobs.catalogue import COMMANDS, GROUPS
from hypexp.jobs.choices import choices_of
from hypexp.jobs.hydra_session import hydra_session
from hypexp.jobs.launch import Launch
from scripts.markdown import table

# Training comes first, since the other commands share many of its settings.
FIRST = "train"


def reference() -> str:
    """Return a section for each command."""
    shared = settings_of(FIRST)
    sections = [_section(FIRST, shared, {})]
    sections += [_section(name, settings_of(name), shared) for name in COMMANDS if name != FIRST]
    return "\n\n".join(sections)


def settings_of(command: str) -> dict[str, Setting]:
    """Return a command's settings, each with the value that it has when nothing else is typed."""
    with hydra_session(Launch(command, (), command)) as (hydra, _):
        composed = hydra.compose_config(command, [], RunMode.RUN)
    values = flatten(OmegaConf.to_container(composed))  # type: ignore[arg-type]
    settings = {}
    for group in COMMANDS[command].groups:
        choices = choices_of(group, command)
        chosen = composed.hydra.runtime.choices.get(group)
        listed = ", ".join(f"`{choice}`" for choice in choices)
        # The recipe that the data set and the model bring is no choice that a user could type.
        default = chosen if chosen in choices else None
        settings[group] = Setting(default, f"{GROUPS[group]} Choose from {listed}.")
    for key, (default, text) in describe_settings(COMMANDS[command].schema).items():
        value = default if values.get(key) in (None, "") else values[key]
        settings[key] = Setting(value, text)
    return settings


def _section(command: str, settings: dict[str, Setting], shared: dict[str, Setting]) -> str:
    """Return a command's section. It only names the settings that it has in common with `shared`."""
    examples = "\n".join(f"hypexp {command} {example}" for example in COMMANDS[command].examples)
    blocks = [f"## hypexp {command}", COMMANDS[command].summary, f"```sh\n{examples}\n```"]
    own = {
        key: setting for key, setting in settings.items() if _row(key, setting) != _shared_row(key, shared)
    }
    if command == FIRST:
        for prefix in dict.fromkeys(map(_prefix, own)):
            heading = f"`{prefix}.` settings" if prefix else "General settings"
            blocks += [f"### {heading}", _table({key: own[key] for key in own if _prefix(key) == prefix})]
        return "\n\n".join(blocks)
    blocks.append(_table(own))
    link = f"[`hypexp {FIRST}`](#hypexp-{FIRST})"
    if shared.keys() <= settings.keys():
        blocks.append(f"It also takes every other setting of {link}.")
    elif common := [f"`{key}`" for key in settings if key not in own]:
        blocks.append(f"It also takes these settings of {link}: {', '.join(common)}.")
    return "\n\n".join(blocks)


def _prefix(key: str) -> str:
    return key.rpartition(".")[0]


def _table(settings: dict[str, Setting]) -> str:
    return table(["Setting", "Default", "Meaning"], [_row(key, each) for key, each in settings.items()])


def _shared_row(key: str, shared: dict[str, Setting]) -> list[str] | None:
    return _row(key, shared[key]) if key in shared else None


def _row(key: str, setting: Setting) -> list[str]:
    default = "" if setting.default in (None, "", [], ()) else f"`{as_typed(setting.default)}`"
    return [f"`{key}`", default, setting.text.replace("|", r"\|")]
