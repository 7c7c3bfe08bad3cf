"""The real wandb-workspaces, with a stand-in for W&B's API: no test here opens a connection."""

import json
import re

import pytest
import wandb
from PIL import Image

from hypexp.commands import dashboard
from hypexp.runs.wandb_logger import WandbLogger
from tests.cli import run_cli

pytest.importorskip("wandb_workspaces")


class Server:
    app_url = "http://127.0.0.1/"

    def __init__(self):
        self.requests, self.error = [], None

    def execute_graphql(self, query, variables):
        if self.error:
            raise self.error
        self.requests.append(variables)
        return {"upsertView": {"view": {"id": "1", "name": variables["name"]}}}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    server = Server()

    class Api:
        default_entity = "lab"

        def __init__(self, timeout=None):
            self._service_api = server

    monkeypatch.setattr(wandb, "Api", Api)
    monkeypatch.setattr(dashboard, "is_logged_in", lambda mode: True)
    monkeypatch.delenv("WANDB_ENTITY", raising=False)
    return server


def save(folder, *words):
    return run_cli("dashboard", "wandb.mode=online", *words, folder=folder)


def sections(request):
    found = json.loads(request["spec"])["section"]["panelBankConfig"]["sections"]
    return {section["name"]: section["panels"] for section in found}


def test_one_view_is_saved_to_the_project_and_its_address_printed(server, tmp_path):
    result = save(tmp_path, "wandb.project=study", "name=Heads")
    assert result.results["dashboard/url"].startswith("http://127.0.0.1/lab/study?nw=")
    assert result.results["dashboard/url"] in result.out
    (request,) = server.requests
    assert (request["entityName"], request["projectName"], request["displayName"]) == (
        "lab",
        "study",
        "Heads",
    )
    assert list(sections(request))[:5] == ["Training", "Geometry", "Robustness", "OOD", "Sweep comparison"]
    assert {panel["config"]["xAxis"] for panel in sections(request)["Training"]} == {"epoch"}


@pytest.mark.slow
def test_every_panel_shows_a_key_that_a_job_logs(server, tmp_path, monkeypatch):
    logged = set()
    for method in ("log_image", "log_table"):
        monkeypatch.setattr(WandbLogger, method, lambda self, key, *content: logged.add(key))
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig",
        lambda _, file, **options: Image.new("L", (2, 2)).save(file, "PNG"),
    )
    tiny = ("epochs=1", "report=false")
    train = ("train", *tiny, "dataset.limit=64", "attack=fgsm")
    ood = ("ood=default", "ood.sets=[uniform]", "ood.limit=16", "ood.repeats=1")
    for number, words in enumerate(
        [
            (*train, *ood, "model.embedding_dim=2", "dataset.val_fraction=0.2"),
            (*train, "eps=[0.1,0.2]"),
            (
                "embed",
                *tiny,
                "steps_per_epoch=2",
                "dim=2",
                "hierarchy=file",
                f"hierarchy.path={tmp_path}/tree.csv",
            ),
        ]
    ):
        (tmp_path / "tree.csv").write_text("child,parent\ncat,pet\ndog,pet\npet,animal\nfox,animal\n")
        result = run_cli(*words, folder=tmp_path / str(number))
        logged |= {
            *result.results,
            *json.loads((result.folder / "metrics.jsonl").read_text().splitlines()[0]),
        }
    words = (
        "models=[euclidean,clipped_hnn]",
        "epochs=1",
        "dataset.limit=64",
        "trials=1",
        "seeds=2",
        "folds=0",
    )
    logged |= {*run_cli("compare", *words, folder=tmp_path / "compare").results}
    assert save(tmp_path / "dashboard").code == 0
    shown = set(re.findall(r'"(?:summary:)?(\w+/[\w/]+)"', server.requests[0]["spec"]))
    assert len(shown) > 30 and shown - logged == set()


def test_save_false_lists_the_panels_and_sends_nothing(server, tmp_path):
    result = run_cli("dashboard", "save=false", folder=tmp_path)
    assert result.code == 0 and "Robustness: clean top-1 %" in result.out
    assert server.requests == []


def test_each_obstacle_is_named(server, tmp_path, monkeypatch):
    run_cli("dashboard", "wandb.mode=auto", folder=tmp_path / "offline").assert_refused("offline")
    save(tmp_path / "symbol", "name='a+b'").assert_refused("symbols")
    server.error = ConnectionError("no route")
    save(tmp_path / "down").assert_refused("no route", "project hypexp")
    monkeypatch.setattr(dashboard, "is_logged_in", lambda mode: False)
    save(tmp_path / "anonymous").assert_refused("wandb login")
    monkeypatch.setattr(dashboard, "find_spec", lambda name: None)
    save(tmp_path / "missing").assert_refused("pip install wandb-workspaces")
    assert server.requests == []
