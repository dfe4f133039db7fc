"""`keyhop serve`, driven as an operator would."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import AbstractContextManager, closing

import httpx
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from daemon_rig import PATIENCE, free_port, until
from footage import KEYHOP
from keyhop.daemon.config_values import escaped_name
from keyhop.files import replacing

PATIENT_MODEL = {"deadline": 30}
PATIENT_CAMERA = dict.fromkeys(["max_gap", "open_timeout", "read_timeout"], 5 * PATIENCE)


class Daemon(AbstractContextManager):
    """Its state, its log and its JSON Lines go into `folder`, so a second one there is a restart.

    A `patient` one sheds no frame and drops no source when the machine stalls, unless a test sets the limit.
    """

    def __init__(
        self,
        folder,
        bundle,
        cameras,
        *,
        environment=None,
        command=(*KEYHOP, "serve"),
        patient=True,
        **sections,
    ):
        self.folder, self.path = folder, folder / "keyhop.yaml"
        self._camera_defaults = PATIENT_CAMERA if patient else {}
        base = {
            "model": {"bundle": str(bundle), "backend": "cpu"} | (PATIENT_MODEL if patient else {}),
            "http": {"port": free_port()},
            "sinks": {"jsonl": {"folder": "out", "megabytes": 1000}},
            "state": {"folder": "state"},
        }
        self.config = {"cameras": cameras} | {
            name: each | sections.get(name, {}) for name, each in base.items()
        }
        self.save()
        self.url = f"http://127.0.0.1:{self.config['http']['port']}"
        token = self.config["http"].get("token")
        headers = {"Authorization": f"Bearer {token}".encode()} if token else {}
        self.http = self.client(headers)
        with (folder / "log").open("a") as log:
            self.process = psutil.Popen(
                [*command, self.path],
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | (environment or {}),
            )

    def __enter__(self):
        try:
            until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def client(self, headers):
        """No connection is used twice, since the daemon may close an idle one just as a request sets out."""
        once = httpx.Limits(max_keepalive_connections=0)
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=PATIENCE, limits=once, trust_env=False
        )

    def save(self):
        cameras = {name: self._camera_defaults | each for name, each in self.config["cameras"].items()}
        with replacing(self.path) as draft:
            draft.write_text(
                yaml.safe_dump(self.config | {"cameras": cameras}, allow_unicode=True, sort_keys=False)
            )

    def terminate(self):
        """The exit code, and the seconds that it took."""
        began = time.monotonic()
        self.process.terminate()
        return self.process.wait(PATIENCE), time.monotonic() - began

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def health(self):
        return self.http.get("/healthz").json()

    def camera(self, name):
        return self.health()["cameras"][name]

    def wait_for_results(self, name, more=3):
        wanted = self.camera(name)["counts"]["results"] + more
        until(lambda: self.camera(name)["counts"]["results"] >= wanted)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((each.value for each in samples if (each.name, each.labels) == (name, labels)), None)

    def events(self, camera=None, kind=None):
        """All that it has stored, oldest first, whether or not it still runs."""
        with closing(sqlite3.connect(self.folder / "state/keyhop.sqlite", PATIENCE)) as database:
            events = [
                json.loads(body) for (body,) in database.execute("SELECT body FROM events ORDER BY number")
            ]
        return [each for each in events if camera in (None, each["camera"]) and kind in (None, each["type"])]

    def lines(self, name):
        path = self.folder / "out" / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def results(self, camera):
        return self.lines(f"results-{escaped_name(camera)}.jsonl")
