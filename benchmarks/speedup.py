"""How many times faster whole commands are than a baseline, on a machine whose pace drifts.

    python benchmarks/speedup.py 'keyhop detect clips -o a --overwrite --mode frame' \\
        'keyhop detect clips -o b --overwrite'

The baseline runs once. It is paused at even intervals, and in each pause every other command runs whole,
so both sides meet the same slow and quick spells. They also run before it, untimed, to fill any caches.
"""

import argparse
import shlex
import signal
import subprocess
import time
from statistics import fmean

from keyhop.tables import markdown

Command = list[str]


def seconds_of(command: Command) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def interleave(baseline: Command, others: list[Command], every: float) -> tuple[float, list[list[float]]]:
    """The baseline's seconds, and each pause's. The first comes half-way through the first interval."""
    seconds, pauses = 0.0, []
    with subprocess.Popen(baseline) as process:
        try:
            while True:
                started = time.perf_counter()
                try:
                    if process.wait(every if pauses else every / 2):
                        raise subprocess.CalledProcessError(process.returncode, baseline)
                    return seconds + time.perf_counter() - started, pauses
                except subprocess.TimeoutExpired:
                    process.send_signal(signal.SIGSTOP)
                    seconds += time.perf_counter() - started
                    pauses.append(list(map(seconds_of, others)))
                    process.send_signal(signal.SIGCONT)
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("baseline", type=shlex.split, help="a command that runs in one process")
    parser.add_argument("others", type=shlex.split, nargs="+")
    parser.add_argument("--every", type=float, default=150, help="seconds (default %(default)s)")
    parsed = parser.parse_args()

    for command in parsed.others:
        seconds_of(command)
    seconds, pauses = interleave(parsed.baseline, parsed.others, parsed.every)
    if not pauses:
        parser.error(f"the baseline ended after {seconds:.1f} s, before any pause. Lower --every.")
    commands = zip([parsed.baseline, *parsed.others], [[seconds], *zip(*pauses, strict=True)], strict=True)
    rows = [
        [shlex.join(command), ", ".join(f"{each:.1f}" for each in runs), f"{seconds / fmean(runs):.2f}x"]
        for command, runs in commands
    ]
    print(markdown(["command", "seconds", "speed"], rows))


if __name__ == "__main__":
    main()
