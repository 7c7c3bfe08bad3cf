"""`hypexp dashboard`: saves a view of the runs in a W&B project."""

from importlib.util import find_spec

from hypexp.checks import require
from hypexp.config.report import DashboardConfig
from hypexp.console import log
from hypexp.errors import UserError
from hypexp.runs.job import Job
from hypexp.runs.wandb_client import PATIENCE_SECONDS, is_logged_in


def prepare(config: DashboardConfig) -> None:
    require(
        find_spec("wandb_workspaces") is not None,
        "The dashboard needs wandb-workspaces. Install it with: pip install wandb-workspaces",
    )
    from hypexp.report.workspace import make_workspace

    try:
        make_workspace("entity", str(config.wandb.project), config.name)
    except ValueError as error:
        raise UserError(
            f"W&B allows no symbols in a view's name, so it would refuse {config.name!r}."
        ) from error
    if config.save:
        mode = config.wandb.wanted_mode
        require(
            mode not in ("offline", "disabled"),
            f"A workspace lives on W&B's server, and W&B is {mode} here. Add wandb.mode=online, "
            "or save=false to list the panels.",
        )
        require(
            is_logged_in(config.wandb.mode),
            "W&B is not logged in. Run `wandb login`, or add save=false to list the panels.",
        )


def run(config: DashboardConfig, job: Job) -> None:
    from hypexp.report.workspace import make_sections

    for section in make_sections():
        names = (
            getattr(panel, "title", getattr(panel, "table_name", "run comparer")) for panel in section.panels
        )
        log(f"{section.name}: {'; '.join(names)}")
    if config.save:
        url = _save(config)
        job.add_results({"dashboard/url": url})
        log(f"\nWorkspace: {url}")


def _save(config: DashboardConfig) -> str:
    import wandb

    from hypexp.report.workspace import make_workspace

    try:
        api = wandb.Api(timeout=PATIENCE_SECONDS)  # It verifies the login.
        entity = config.wandb.entity or api.default_entity
        require(bool(entity), "Your W&B account has no default team. Add wandb.entity=NAME.")
        return make_workspace(str(entity), str(config.wandb.project), config.name).save().url
    except UserError:
        raise
    except wandb.errors.AuthenticationError as error:
        raise UserError(
            f"W&B did not answer, or refused the login ({error}).\n"
            "Check the network, or run `wandb login --relogin`."
        ) from error
    # Its transports raise errors of several unrelated classes.
    except Exception as error:
        raise UserError(
            f"W&B did not save the workspace ({type(error).__name__}: {error}).\nCheck wandb.entity, and "
            f"that the project {config.wandb.project} exists: its first online or synced run creates it."
        ) from error
