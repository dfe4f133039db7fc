"""Cameras that are killed and stalled, and a broker that restarts, for as long as is asked."""

import time
from collections import Counter
from contextlib import suppress
from itertools import count
from statistics import median

from daemon_rig import until
from daemon_rig.daemon import Daemon
from daemon_rig.servers import Broker, RtspServer, WebServer

PLACES = {"zones": {"left": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}, "lines": {"middle": [[0.6, 0], [0.6, 1]]}}


def soak(folder, bundle, clips, *, seconds, pause, patient=True, **victim_settings):
    """One round of faults at least. The first camera is left alone, to show that no fault reaches it."""
    with RtspServer(folder) as rtsp, Broker(folder) as broker, WebServer() as hook:
        clips = {f"camera{n}": clip for n, clip in enumerate(clips)}
        bystander, *victims = clips
        cameras = {name: {"url": rtsp.publish(name, clip)} | PLACES for name, clip in clips.items()}
        cameras |= {name: cameras[name] | victim_settings for name in victims}
        sinks = {
            "mqtt": {"host": "127.0.0.1", "port": broker.port, "results": True},
            "webhooks": {"hook": {"url": hook.url}},
        }
        with Daemon(folder, bundle, cameras, sinks=sinks, patient=patient) as daemon:
            for name in clips:
                daemon.wait_for_results(name)
            _settle(daemon, clips)
            failures = daemon.camera(bystander)["counts"]["failures"]
            threads = _own_threads(daemon)
            began, faults, returns, memory = time.monotonic(), Counter(), [], []
            for number in count():
                killed, stalled = (victims[(number + n) % len(victims)] for n in range(2))
                rtsp.kill(killed)
                rtsp.stall(stalled)
                broker.stop()
                faults.update(["kill", "stall", "broker"])
                for name in (killed, stalled):
                    until(lambda name=name: _is_reported(daemon, name, "offline"))
                time.sleep(pause)
                broker.start()
                returns += _bring_back(daemon, rtsp, {name: clips[name] for name in (killed, stalled)})
                time.sleep(pause)
                memory.append(round(daemon.process.memory_info().rss / 1e6))
                if time.monotonic() - began > seconds:
                    break

            _settle(daemon, clips)
            with suppress(AssertionError):  # Then the report shows the leak.
                until(lambda: daemon.process.num_threads() <= threads)
            report = {
                "minutes": round((time.monotonic() - began) / 60, 1),
                "faults": dict(faults),
                "bystander failures": daemon.camera(bystander)["counts"]["failures"] - failures,
                "seconds to return": {"median": round(median(returns), 1), "most": round(max(returns), 1)},
                "MB after each round": memory,
                "threads": [threads, _own_threads(daemon)],
            }
            report["exit code"], report["seconds to stop"] = daemon.terminate()
        stored = {event["id"] for event in daemon.events()}
        with suppress(AssertionError):  # The subscriber may itself be reconnecting.
            until(lambda: stored <= {event["id"] for event in broker.events()})
        got = {"mqtt": broker.events(), "webhook": hook.events(), "jsonl": daemon.lines("events.jsonl")}
    lost = {name: len(stored - {event["id"] for event in events}) for name, events in got.items()}
    return report | {"events": len(stored), "lost": lost}


def _settle(daemon, names):
    """Until every camera is back, and every sink has heard of that."""
    until(lambda: all(_is_reported(daemon, name, "online") for name in names))
    until(lambda: not any(sink["waiting"] or sink["fault"] for sink in daemon.health()["sinks"].values()))


def _is_reported(daemon, name, state):
    states = [event["type"] for event in daemon.events(name) if event["type"] in ("online", "offline")]
    return states[-1:] == [state]


def _bring_back(daemon, rtsp, clips):
    """The seconds from starting each source to its camera's first result."""
    before = {name: daemon.camera(name)["counts"]["results"] for name in clips}
    began, seconds = time.monotonic(), {}
    for name, clip in clips.items():
        rtsp.publish(name, clip)

    def all_are_back():
        for name in clips:
            if daemon.camera(name)["counts"]["results"] > before[name]:
                seconds.setdefault(name, time.monotonic() - began)
        return len(seconds) == len(clips)

    until(all_are_back)
    return list(seconds.values())


def _own_threads(daemon):
    """The web server's come and go with its requests, so the least of a few looks is taken."""
    return min(daemon.process.num_threads() for _ in range(5) if not time.sleep(0.05))
