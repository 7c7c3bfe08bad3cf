"""A W&B server on loopback, with as much of GraphQL, the file stream and uploads as the real client needs."""

import gzip
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

ENTITY = "team"
SILENCE = "silence"


@dataclass
class ReceivedRun:
    fields: dict = field(default_factory=dict)  # of UpsertBucket
    streams: dict = field(default_factory=lambda: defaultdict(dict))  # file name → offset → line
    files: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)  # the committed ones: name → file name → content
    exit_code: int | None = None

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.fields["config"]).items()}

    @property
    def history(self):
        return self._lines("wandb-history.jsonl")

    @property
    def epochs(self):
        return [row["epoch"] for row in self.history if "train/loss" in row]

    @property
    def summary(self):
        return (self._lines("wandb-summary.json") or [{}])[-1]

    def _lines(self, name):
        return [json.loads(line) for _, line in sorted(self.streams[name].items())]


class WandbServer(ThreadingHTTPServer):
    """`fault` maps a request's name to SILENCE, to an HTTP status, or to None for a proper answer.

    That name is a GraphQL operation's, "file_stream", or the name of an uploaded file.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(ReceivedRun)
        self.requests = {}  # name → when it first came
        self.fault = lambda name: None
        self.bytes_per_second = None
        self.sweep_config = None
        self.trials = []  # (run id, parameters), which an agent is handed in turn
        self.closing = threading.Event()
        self._artifacts = []  # (run id, name)
        self._uploads = defaultdict(dict)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def variables(self):
        """What makes a client talk to this server and to nothing else."""
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
            # The system monitor may ask a cloud's metadata service about the machine.
            "WANDB_X_DISABLE_STATS": "true",
            "WANDB_X_DISABLE_MACHINE_INFO": "true",
            "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": self.url,
        }

    def stream(self, run_id, message):
        run = self.runs[run_id]
        for name, chunk in message.get("files", {}).items():
            run.streams[name].update(enumerate(chunk["content"], chunk["offset"]))
        if message.get("complete"):
            run.exit_code = message["exitcode"]

    def store(self, path, content):
        kind, owner, name = unquote(path).lstrip("/").split("/", 2)
        files = self.runs[owner].files if kind == "files" else self._uploads[owner]
        files[name] = content

    def answer(self, operation, variables):
        method = getattr(self, "_" + re.sub("(?<=[a-z])(?=[A-Z])", "_", operation).lower(), None)
        return method(variables) if method else {}

    def _viewer(self, _):
        user = {"id": "user", "entity": ENTITY, "username": "user", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": user}

    _get_default_entity = _viewer

    def _server_features_query(self, _):
        return {"serverInfo": {"features": []}}

    def _upsert_bucket(self, variables):
        run_id = variables.get("name") or variables["id"]
        fields = self.runs[run_id].fields
        fields.update({key: value for key, value in variables.items() if value is not None})
        project = {"id": "project", "name": fields["project"], "entity": {"id": ENTITY, "name": ENTITY}}
        names = {"displayName": fields.get("displayName"), "sweepName": fields.get("sweep")}
        return {"upsertBucket": {"bucket": {"id": run_id, "name": run_id, "project": project, **names}}}

    def _run_resume_status(self, variables):
        if variables["name"] not in self.runs:
            return {"model": {"bucket": None}}
        run = self.runs[variables["name"]]
        bucket = {
            "id": variables["name"],
            "name": variables["name"],
            "config": run.fields["config"],
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(run.summary),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "historyLineCount": len(run.history),
            "eventsTail": "[]",
            "eventsLineCount": 0,
            "logLineCount": 0,
        }
        return {"model": {"bucket": bucket}}

    def _create_run_files(self, variables):
        place = f"{self.url}/files/{variables['run']}"
        files = [{"name": name, "uploadUrl": f"{place}/{quote(name)}"} for name in variables["files"]]
        return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}

    def _upsert_sweep(self, variables):
        self.sweep_config = variables["config"]
        return {"upsertSweep": {"sweep": {"name": "search"}, "configValidationWarnings": []}}

    def _sweep_with_runs(self, _):
        return {"project": {"sweep": {"config": self.sweep_config, "runs": {"edges": []}}}}

    def _create_agent(self, _):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def _heartbeat(self, variables):
        commands = []
        if self.trials and not json.loads(variables["runState"]):
            run_id, parameters = self.trials.pop(0)
            arguments = {key: {"value": value} for key, value in parameters.items()}
            commands.append({"type": "run", "run_id": run_id, "program": "hypexp", "args": arguments})
        return {"agentHeartbeat": {"commands": json.dumps(commands)}}

    def _artifact_type(self, _):
        return {"project": {"artifact": None}}

    def _create_artifact(self, variables):
        self._artifacts.append((variables["input"]["runName"], variables["input"]["artifactCollectionName"]))
        artifact = {"id": str(len(self._artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": artifact}}

    def _create_artifact_manifest(self, variables):
        file = {"id": "file", "uploadUrl": f"{self.url}/artifacts/{variables['artifactID']}/manifest"}
        return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": file}}}

    def _create_artifact_files(self, variables):
        nodes = [
            {
                "uploadUrl": f"{self.url}/artifacts/{file['artifactID']}/{quote(file['name'])}",
                "artifact": {"id": file["artifactID"]},
            }
            for file in variables["input"]["artifactFiles"]
        ]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def _commit_artifact(self, variables):
        run_id, name = self._artifacts[int(variables["artifactID"])]
        self.runs[run_id].artifacts[name] = self._uploads[variables["artifactID"]]
        return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": ""}}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        if self.path.endswith("/file_stream"):
            if self._is_served("file_stream"):
                self.server.stream(self.path.split("/")[-2], message)
                self._reply(200, {"exitcode": None, "limits": {}})
            return
        operation = re.search(r"(?:query|mutation)\s+(\w+)", message["query"])[1]
        if self._is_served(operation):
            self._reply(200, {"data": self.server.answer(operation, message.get("variables"))})

    def do_PUT(self):
        if not self._is_served(self.path.rpartition("/")[2]):
            return
        content, size = bytearray(), int(self.headers["Content-Length"])
        while chunk := self.rfile.read(min(size - len(content), 16384)):
            content += chunk
            if self.server.bytes_per_second:
                time.sleep(len(chunk) / self.server.bytes_per_second)
        if len(content) == size:
            self.server.store(self.path, bytes(content))
            self._reply(200, {})

    def _is_served(self, name):
        self.server.requests.setdefault(name, time.monotonic())
        fault = self.server.fault(name)
        if fault == SILENCE:
            self.server.closing.wait()
        elif fault:
            self._reply(fault, {"errors": [{"message": self.responses[fault][0]}]})
        return not fault

    def _reply(self, status, content):
        body = json.dumps(content).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
