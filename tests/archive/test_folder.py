import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keyhop
from daemon_rig import until
from footage import KEYHOP, read_frames, records, run_interrupted
from keyhop.archive.jobs import Job
from keyhop.archive.local import LocalRunner
from keyhop.archive.names import choose_names
from keyhop.bundle import Bundle
from keyhop.options import RunOptions
from keyhop.outputs.json_lines import JsonLines
from keyhop.video.sources import Source


def listing(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != ".keyhop"}


@pytest.mark.parametrize("mode", ["fast", "frame"])
def test_inputs_share_batches_and_get_the_results_that_they_get_alone(film, small_bundle, mode):
    pipeline = keyhop.Pipeline(bundle=small_bundle.folder, backend="cpu")
    options = RunOptions(mode, interval=3, min_score=0)
    videos = [film(f"{seed}.mp4", seed, frames=6 + seed) for seed in range(3)]
    alone = [[each.to_json() for each in pipeline.run(video, options)] for video in videos]
    runner = LocalRunner(pipeline, 3, threading.Event())
    jobs = [Job(Source.of(video), options, {"jsonl": video.with_suffix(".jsonl")}) for video in videos]
    run = pipeline.backend.run

    def slowly(graph, **inputs):
        if graph == "detector" and not runner.queue.runs:
            until(lambda: len(runner.queue._jobs) == 2)  # As behind a real detector, the others queue up.
        return run(graph, **inputs)

    pipeline.backend.run = slowly
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(runner.run, jobs))
    assert runner.queue.runs < runner.queue.items
    assert [job.outputs["jsonl"].read_text().splitlines() for job in jobs] == alone
    assert alone[0][0] != alone[1][0]


def test_bad_inputs_are_reported_and_the_rest_go_on(film, detect, monkeypatch):
    for name in ("a", "twin.v2", "unlucky"):
        film(f"in/{name}.mp4")
    Path("in/b.mp4").write_text("not a video")
    write = JsonLines.write

    def fail_midway(self, result):
        if "unlucky" in str(self._path) and result.frame == 3:
            raise MemoryError
        write(self, result)

    monkeypatch.setattr(JsonLines, "write", fail_midway)
    said = detect("absent.mp4", "in", "-o", "out", code=1)
    assert all(name in said for name in ("absent.mp4", "b.mp4", "MemoryError", "2 done, 3 failed"))
    assert sorted(listing()) == ["a.jsonl", "twin.v2.jsonl"] and len(records(Path("out/a.jsonl"))) == 6
    monkeypatch.setattr(JsonLines, "write", write)
    assert "1 done, 2 skipped" in detect("in", "-o", "out", code=1)


def test_a_rerun_skips_only_what_was_made_from_the_same_input_model_and_options(film, detect, small_bundle):
    video, command = film("a.mp4"), ["a.mp4", "-o", "out"]

    def is_redone(*options):
        return "skipped" not in detect(*command, *options)

    assert is_redone() and not is_redone() and not is_redone("--mode", "fast", "--batch", 2)
    whole = listing()
    video.touch()
    assert not is_redone() and is_redone("--overwrite")
    for option in (["--mode", "frame"], ["--min-score", 0.1], ["--end", 0.1], ["--classes", "cat"]):
        assert is_redone(*option) and is_redone(), option
    assert is_redone("--format", "jsonl,csv") and not is_redone("--format", "csv") and not is_redone()

    result = Path("out/a.jsonl")
    result.write_bytes(whole["a.jsonl"].splitlines(keepends=True)[0])
    assert is_redone() and result.read_bytes() == whole["a.jsonl"]
    Path("out/.keyhop/a.json").write_text('{"origin": ')
    assert is_redone()

    # The same size and time, as a copy that keeps times may leave them.
    before, contents = video.stat(), video.read_bytes()
    video.write_bytes(contents.replace(b"Lavf", b"lavf"))
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_redone()

    other = shutil.copytree(small_bundle.folder, Path("other"))
    assert not is_redone("--bundle", other)
    Bundle.seal(other, small_bundle.manifest.model_copy(update={"labels": ["lynx", "wolf"]}))
    assert is_redone("--bundle", other)


def test_names_stay_with_their_inputs(film, detect):
    for seed, name in enumerate(["north/a.mp4", "south/a.mp4", "south/a.mkv", "north/b.mp4", "south/b.mp4"]):
        film(f"in/{name}", seed)
    detect("in/north", "in/south/a.mp4", "./in/south/../north/b.mp4", "-o", "out")
    first = listing()
    assert sorted(first) == ["a-north.jsonl", "a-south.jsonl", "b.jsonl"] and len({*first.values()}) == 3
    assert "1 skipped" in detect("in/south/a.mp4", "-o", "out") and listing() == first
    assert "out/b-south.jsonl" in detect("in/south/b.mp4", "-o", "out")
    assert "1 done, 4 skipped" in detect("in", "-o", "out")
    every = listing()
    assert every.items() > first.items() and len({*every.values()}) == 5

    Path("in").rename("moved")
    assert "5 skipped" in detect("moved", "-o", shutil.copytree("out", "copy")) and listing("copy") == every

    Path("out/b.jsonl").unlink()
    detect(film("new/b.mp4", 9), "-o", "out")
    assert listing().keys() == every.keys() and listing()["b.jsonl"] != every["b.jsonl"]


NAMES = st.sampled_from(["a", "A", "a-b", "b", "é", "e\u0301", "x" * 250, "x" * 251])


@given(st.sets(st.tuples(NAMES, NAMES, st.sampled_from(["mp4", "mov"]))), st.sets(NAMES))
def test_no_two_inputs_ever_get_one_name(files, taken):
    stems = {f"/{folder}/{stem}.{suffix}": stem for folder, stem, suffix in sorted(files)}
    names = choose_names(stems, taken)
    assert names.keys() == stems.keys() and names == choose_names(dict(reversed(stems.items())), taken)
    folded = [name.casefold().replace("e\u0301", "é") for name in names.values()]
    assert len({*folded}) == len(folded) and not {*names.values()} & taken
    assert all(len(f"{name}.coco.json.partial".encode()) <= 255 for name in names.values())


def test_every_format_and_the_annotated_videos_can_lie_among_the_inputs(film, detect):
    film("in/a.mp4"), film("in/b.mp4", 1)
    command = ["in", "-o", "in/out", "--annotate", "in/out", "--format", "mot,coco,csv,parquet"]
    detect(*command)
    suffixes = ["coco.json", "csv", "mp4", "parquet", "txt"]
    assert sorted(listing("in/out")) == [f"{name}.{suffix}" for name in "ab" for suffix in suffixes]
    assert len(read_frames(Path("in/out/b.mp4"))) == 6
    assert "Inputs: 2 skipped" in detect(*command)
    assert "would overwrite the input" in detect(
        "in/a.mp4", "in/b.mp4", "-o", "o", "--annotate", "in", code=1
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_partial_result_never_gets_a_whole_one_s_name(film, detect, small_bundle, number):
    film("a.mp4", frames=2), film("b.mp4", frames=12)
    options = ["a.mp4", "b.mp4", "-o", "out", "--batch", "1", "--mode", "frame"]
    model = ["--bundle", small_bundle.folder, "--backend", "cpu", "--min-score", "0"]
    draft = Path("out/b.jsonl.partial")
    finished = run_interrupted(number, 4, "detect", *options, *model)
    assert "Traceback" not in finished.stderr
    assert finished.returncode == (130 if number == signal.SIGINT else -number)
    assert sorted(listing()) == ["a.jsonl", draft.name] and len(records(draft)) == 5
    assert "1 done, 1 skipped" in detect(*options)
    assert sorted(listing()) == ["a.jsonl", "b.jsonl"] and len(records(Path("out/b.jsonl"))) == 12


def test_two_commands_can_fill_one_folder_at_once(film, small_bundle):
    film("one/a.mp4", 1), film("two/a.mp4", 2), film("both.mp4", 3)
    command = [
        *KEYHOP,
        "detect",
        "-o",
        "out",
        "--bundle",
        small_bundle.folder,
        "--min-score",
        "0",
        "both.mp4",
    ]
    running = [
        subprocess.Popen([*command, name], stderr=subprocess.PIPE, text=True) for name in ("one", "two")
    ]
    said = "".join(each.communicate()[1] for each in running)
    assert [each.returncode for each in running] == [0, 0] and said.count("1 skipped") == 1
    assert len({*listing().values()}) == 3
