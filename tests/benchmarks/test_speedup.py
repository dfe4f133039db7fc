import shlex
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "speedup.py"


def speedup(folder, *scripts, every):
    commands = [shlex.join(["sh", "-c", script]) for script in scripts]
    arguments = [sys.executable, SCRIPT, *commands, "--every", str(every)]
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=120, check=False)


def test_the_others_run_while_the_baseline_is_paused(tmp_path):
    baseline = "echo $$ > new; mv new pid; until [ -e seen ]; do sleep 0.01; done"
    other = "if [ -e pid ] && grep -q stopped /proc/$(cat pid)/status; then touch seen; fi"
    finished = speedup(tmp_path, baseline, other, every=0.05)
    *_, first, second = finished.stdout.splitlines()
    assert finished.returncode == 0 and "1.00x" in first and "touch seen" in second


def test_a_failed_or_unpaused_baseline_gives_no_figure(tmp_path):
    for baseline, words in (("exit 3", "exit status 3"), ("true", "Lower --every")):
        finished = speedup(tmp_path, baseline, "true", every=1000)
        assert finished.returncode and not finished.stdout and words in finished.stderr
