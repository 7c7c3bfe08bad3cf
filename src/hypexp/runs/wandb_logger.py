"""A job's W&B run. The folder is the record, so a failure here is reported and the job goes on."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hypexp.config.job import WandbSettings
from hypexp.console import log, logger
from hypexp.runs import wandb_client as client
from hypexp.runs.wandb_agent import AgentRun
from hypexp.runs.wandb_outage import Outage

if TYPE_CHECKING:
    from wandb import Run

CURVES = ("train", "val", "test", "geometry", "embed")
# For a job that was online already when another gave up on the server.
_PATIENCE_IN_OUTAGE_SECONDS = 2


def choose_mode(settings: WandbSettings, outage: Outage) -> str:
    mode = settings.wanted_mode
    if mode not in ("auto", "online"):
        return mode
    if outage.has_begun:
        return "offline"
    if client.is_logged_in(settings.mode):
        return "online"
    if mode == "online":
        outage.begin("W&B is not logged in (`wandb login` does that)")
    return "offline"


class WandbLogger:
    """Logs one job. If its online run fails, all of it is written again as an offline run with that id."""

    def __init__(self, outage: Outage, agent_run: AgentRun | None = None) -> None:
        self.outage = outage
        self.agent_run = agent_run  # if this is the run that `wandb agent` waits for
        self.mode: str | None = None  # until it is started
        self._run: Run | None = None
        self._options: dict[str, Any] = {}
        self._entries: list[Callable[[Run], None]] = []
        self._first_new_step = 0
        self._superseded: list[Path] = []

    def start(self, settings: WandbSettings, folder: Path, **naming: Any) -> None:
        """Start the run. `naming` is its id, name, group, job type and config, as `wandb.init` takes them."""
        self._options = {"dir": folder, "tags": settings.tags, **naming}
        if self.agent_run:
            # Its project and entity are the sweep's, which the client reads from the agent's variables.
            self._options |= {"id": self.agent_run.id, "config": self.agent_run.merged_into(naming["config"])}
        else:
            self._options |= {"project": settings.project, "entity": settings.entity}
        with self._guard():
            self.mode = "online"  # So that a malformed key counts as a refused login.
            with self._offline_on_failure():
                self.mode = choose_mode(settings, self.outage)
                if self.mode != "disabled":
                    self._open()

    def log_metrics(self, row: dict[str, Any]) -> None:
        def write(run: Run) -> None:
            # An online run that is resumed has its earlier epochs already.
            if row["epoch"] >= self._first_new_step:
                run.log(row, step=row["epoch"], commit=True)
                self._remove_superseded()

        self._record(write)

    def log_image(self, key: str, png: Path) -> None:
        self._log_media(key, "Image", data_or_path=str(png))

    def log_table(self, key: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self._log_media(key, "Table", columns=list(columns), data=[list(row) for row in rows])

    def log_checkpoint(self, path: Path) -> None:
        def write(run: Run) -> None:
            import wandb

            artifact = wandb.Artifact(f"checkpoint-{run.id}", type="model")
            # The client stages a copy, which is in the home folder otherwise, and deletes it once uploaded.
            with client.environment(WANDB_DATA_DIR=str(Path(run.dir).parent)):
                artifact.add_file(str(path), skip_cache=True)
                self._wait(run, partial(run.log_artifact, artifact))
            if run.offline:
                # An artifact knows that copy by its absolute path. A run's own files survive a move.
                run.save(shutil.copy(path, run.dir), base_path=run.dir, glob=False)

        self._record(write)

    def finish(self, summary: dict[str, Any], failed: bool) -> None:
        def write(run: Run) -> None:
            run.summary.update(summary)
            if not failed:
                self._remove_superseded()
            self._wait(run, partial(run.finish, exit_code=int(failed)))
            if self.mode == "online":
                client.require_complete_upload(run)
            self._run = None

        self._record(write)

    def _open(self) -> Run:
        client.start_client()
        import wandb

        # An offline run cannot be resumed. It is written afresh from the metrics, under the same id.
        self._superseded = list(self._options["dir"].glob(f"wandb/offline-run-*-{self._options['id']}*"))
        settings = wandb.Settings(
            mode=self.mode,  # type: ignore[arg-type]
            console="off",
            resume="allow" if self.mode == "online" else None,
            init_timeout=client.PATIENCE_SECONDS if self.mode == "online" else 90,
            sweep_id=self.agent_run.sweep_id if self.agent_run else None,
        )
        began = time.monotonic()
        try:
            self._run = wandb.init(reinit="create_new", settings=settings, **self._options)
        except KeyboardInterrupt:
            client.stop_client()
            raise
        except wandb.errors.CommError as error:
            if time.monotonic() - began < client.PATIENCE_SECONDS:
                raise
            raise client.UploadError(f"W&B did not answer within {client.PATIENCE_SECONDS} s") from error
        self._run.define_metric("epoch", hidden=True)
        for section in CURVES:
            self._run.define_metric(f"{section}/*", step_metric="epoch")
        self._first_new_step = 0
        if self.mode == "online":
            self._first_new_step = self._run.step
            log(f"W&B: {self._run.url}")
        return self._run

    def _log_media(self, key: str, kind: str, **content: Any) -> None:
        def write(run: Run) -> None:
            import wandb

            media = getattr(wandb, kind)(**content)
            # This makes a table one of the run's files. As an artifact, it would wait for the server, and
            # lie outside the run's folder.
            media.bind_to_run(run, key, run.step)
            # Uncommitted, so that all of a job's pictures and tables share one step after its last epoch.
            run.log({key: media}, commit=False)

        self._record(write)

    def _record(self, entry: Callable[[Run], None]) -> None:
        if self._run is not None:
            self._entries.append(entry)
            with self._guard(), self._offline_on_failure():
                entry(self._run)

    def _wait(self, run: Run, call: Callable[[], object]) -> None:
        if self.mode != "online":
            call()
            return
        patience = _PATIENCE_IN_OUTAGE_SECONDS if self.outage.has_begun else client.PATIENCE_SECONDS
        try:
            client.wait_for_uploads(run, call, patience)
        except KeyboardInterrupt:
            with self._guard():
                self._go_offline("The upload to W&B was interrupted")
            raise

    def _go_offline(self, cause: str) -> None:
        self._run, self.mode = None, "offline"
        client.stop_client()
        self.outage.begin(cause)
        run = self._open()
        for entry in self._entries:
            entry(run)

    def _remove_superseded(self) -> None:
        while self._superseded:
            shutil.rmtree(self._superseded.pop())

    @contextmanager
    def _offline_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.mode != "online":
                raise
            logger.exception("W&B's traceback:")
            is_worded = isinstance(error, client.UploadError)
            self._go_offline(str(error) if is_worded else client.describe_refusal(str(error) or repr(error)))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log(f"W&B failed ({type(error).__name__}: {error}). The job goes on; its folder has it all.")
            logger.exception("W&B's traceback:")
            run, self._run, self.mode = self._run, None, "failed"
            if run is not None:
                with suppress(Exception):
                    run.finish(exit_code=1)
