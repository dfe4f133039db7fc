"""The files in runtime/, as far as they can be checked with no Docker, cluster or running systemd."""

import json
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import yaml

from footage import run_keyhop
from keyhop.daemon.config import read_config

ROOT = Path(__file__).parents[2]
RUNTIME = ROOT / "runtime"


def read_with_secrets(text, folder, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "sixteen-characters")
    (folder / "keyhop.yaml").write_text(text)
    return read_config(folder / "keyhop.yaml")


def test_the_example_is_valid_as_it_is_and_with_its_options_switched_on(tmp_path, monkeypatch):
    assert "Cameras: 1" in run_keyhop("serve", RUNTIME / "keyhop.yaml", "--check").stdout
    text = re.sub(r"(?m)^( *)#(?=\w|  )", r"\1", (RUNTIME / "keyhop.yaml").read_text())
    config = read_with_secrets(text, tmp_path, monkeypatch)
    assert config.sinks.mqtt and config.sinks.webhooks and config.http.token and config.model.bundle


def test_systemd_accepts_the_unit(tmp_path, program):
    unit = (RUNTIME / "keyhop.service").read_text()
    (tmp_path / "keyhop.service").write_text(unit.replace("/opt/keyhop/.venv", sys.prefix))
    command = [program("systemd-analyze"), "verify", "--man=no", tmp_path / "keyhop.service"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0 and "keyhop" not in finished.stderr, finished.stderr


def test_the_manifest_fits_the_schemas_and_the_config_that_it_carries(tmp_path, monkeypatch):
    resources = {each["kind"]: each for each in yaml.safe_load_all((RUNTIME / "kubernetes.yaml").read_text())}
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)
    (container,) = resources["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    config = read_with_secrets(resources["ConfigMap"]["data"]["edge-01.yaml"], tmp_path, monkeypatch)
    assert config.http.port == container["ports"][0]["containerPort"]
    assert str(config.model.bundle) in {mount["mountPath"] for mount in container["volumeMounts"]}


def test_the_dockerfiles_commands_are_sound():
    """tests/test_install.py builds keyhop from what the image is given."""
    text = (RUNTIME / "Dockerfile").read_text()
    health_check, command = map(json.loads, re.findall(r"CMD (\[.*)", text))
    compile(health_check[-1], "HEALTHCHECK", "exec")
    assert command[0] == "serve"
