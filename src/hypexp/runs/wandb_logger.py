"""A job's W&B run. The folder is the record, so a failure here is reported and the job goes on."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hypexp.console import log, say
from hypexp.settings.job import WandbSettings

if TYPE_CHECKING:
    from wandb import Run

CURVES = ("train", "val", "test", "geometry", "embed")


def is_logged_in(requested: str = "auto") -> bool:
    """Whether W&B has credentials. This neither prompts nor contacts the server."""
    import wandb

    if requested == "online":
        # W&B looks for none while its own variable or file says offline, but our setting overrules those.
        wandb.setup(wandb.Settings(mode="online"))
    return wandb.login(prompt=False, verify=False)


def choose_mode(requested: str) -> str:
    mode = os.environ.get("WANDB_MODE", "auto") if requested == "auto" else requested
    if mode not in ("auto", "online"):
        return mode
    if is_logged_in(requested):
        return "online"
    if mode == "online":
        say("W&B is not logged in, so this run stays offline. Upload it with `wandb login` and `wandb sync`.")
    return "offline"


class WandbLogger:
    def __init__(self) -> None:
        self._run: Run | None = None
        self._first_new_step = 0
        self._superseded: list[Path] = []
        self.mode: str | None = None  # until it is started

    def start(self, settings: WandbSettings, folder: Path, **naming: Any) -> None:
        """`naming` is the run's id, name, group, job type and config, as `wandb.init` takes them."""
        with self._guard():
            self.mode = choose_mode(settings.mode)
            if self.mode == "disabled":
                return
            import wandb

            # An offline run cannot be resumed. It is written afresh from the metrics, under the same id.
            self._superseded = list(folder.glob(f"wandb/offline-run-*-{naming['id']}"))
            self._run = wandb.init(
                project=settings.project,
                entity=settings.entity,
                tags=settings.tags,
                dir=folder,
                resume="allow" if self.mode == "online" else None,
                reinit="create_new",
                settings=wandb.Settings(mode=self.mode, silent=True, console="off"),  # type: ignore[arg-type]
                **naming,
            )
            self._run.define_metric("epoch", hidden=True)
            for section in CURVES:
                self._run.define_metric(f"{section}/*", step_metric="epoch")
            if self.mode == "online":
                self._first_new_step = self._run.step
                say(f"W&B: {self._run.url}")

    def log_metrics(self, row: dict[str, Any]) -> None:
        with self._guard():
            # An online run that is resumed has its earlier epochs already.
            if self._run is not None and row["epoch"] >= self._first_new_step:
                self._run.log(row, step=row["epoch"], commit=True)
                self._remove_superseded()

    def log_image(self, key: str, png: Path) -> None:
        self._log_media(key, "Image", data_or_path=str(png))

    def log_table(self, key: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self._log_media(key, "Table", columns=list(columns), data=[list(row) for row in rows])

    def log_checkpoint(self, path: Path) -> None:
        with self._guard():
            if self._run is not None:
                self._run.log_artifact(str(path), name=f"checkpoint-{self._run.id}", type="model")

    def finish(self, summary: dict[str, Any], failed: bool) -> None:
        with self._guard():
            if self._run is not None:
                self._run.summary.update(summary)
                if not failed:
                    self._remove_superseded()
                self._run.finish(exit_code=int(failed))
                self._run = None

    def _remove_superseded(self) -> None:
        while self._superseded:
            earlier = self._superseded.pop()
            # Folders are named to the second, so a quick restart may be writing to the same one.
            if self._run is not None and earlier.resolve() != Path(self._run.dir).parent.resolve():
                shutil.rmtree(earlier)

    def _log_media(self, key: str, kind: str, **content: Any) -> None:
        with self._guard():
            if self._run is not None:
                import wandb

                # Uncommitted, so that all of a job's pictures and tables share one step after its last epoch.
                self._run.log({key: getattr(wandb, kind)(**content)}, commit=False)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"W&B failed ({type(error).__name__}: {error}). The job goes on; its folder has it all.")
            log.exception("W&B's traceback:")
            run, self._run, self.mode = self._run, None, "failed"
            if run is not None:
                with suppress(Exception):
                    run.finish(exit_code=1)
