import shutil

from footage import run_keyhop
from keyhop.cli import main


def findings(text):
    return {
        line[4:19].strip(): (line[:2] == "ok", line[19:])
        for line in text.splitlines()
        if line[:2] in ("ok", "NO")
    }


def test_without_a_gpu_the_cpu_is_enough_unless_tensorrt_is_wanted(small_bundle, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    finished = run_keyhop("doctor", small_bundle.folder)
    found = findings(finished.stdout)
    assert finished.returncode == 0 and "that work: cpu, openvino, torch" in finished.stdout
    assert found["bundle"][0] and not found["driver"][0] and not found["engines"][0]
    assert run_keyhop("doctor", "--backend", "tensorrt").returncode == 1


def test_a_damaged_bundle_fails(small_bundle, tmp_path, capsys):
    folder = shutil.copytree(small_bundle.folder, tmp_path / "bundle")
    (folder / "advance.onnx").write_bytes(b"")
    assert main(["doctor", str(folder)]) == 1
    assert "advance.onnx is missing or changed. Copy" in findings(capsys.readouterr().out)["bundle"][1]


def test_a_box_is_ready_once_its_engines_are_built(simulated_gpu, small_bundle, build_engines, capsys):
    assert main(["doctor", str(small_bundle.folder), "--backend", "tensorrt"]) == 1
    assert "Run: keyhop build" in findings(capsys.readouterr().out)["engines"][1]
    assert main(["doctor", str(build_engines().folder), "--backend", "tensorrt"]) == 0
