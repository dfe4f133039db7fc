"""Running jobs on a Ray cluster that shares the inputs' and results' storage. It never starts one."""

import logging
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from keyhop.archive.folder import PARTIAL, POLL_SECONDS, RunnerLost
from keyhop.archive.jobs import Job, Outcome, Stopped
from keyhop.archive.worker import Order, Reply, Worker
from keyhop.bundle import ENGINES_NAME, MANIFEST_NAME, Bundle
from keyhop.errors import KeyhopError, first_line, require_extra
from keyhop.files import fingerprint, sha256_of
from keyhop.options import BackendName, Precision

log = logging.getLogger(__name__)

CORES_A_WORKER = 8
MOST_ATTEMPTS = 3
CONNECT_SECONDS = 10
PATIENCE_SECONDS = 30
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this stops Ray on any system from finding its own address by a route to 8.8.8.8.
    # A command that joins a cluster then takes its node's address from the cluster.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Or a thread's late call, after the command has left the cluster, would start a new one.
    "RAY_ENABLE_AUTO_CONNECT": "0",
}


@contextmanager
def connected(address: str) -> Iterator[None]:
    require_extra("ray", "--ray", "ray")
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        _require_listening(address)
    os.environ.update(QUIET_RAY)
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise KeyhopError(
            f"Cannot join the Ray cluster at {address} ({first_line(error)}). "
            "Run keyhop on one of its nodes, with the cluster's versions of Ray and Python."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _require_listening(address: str) -> None:
    """Ray would retry a wrong address for minutes, and take "local" as a wish for a new cluster."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.netloc != address or "@" in address:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        raise KeyhopError("--ray takes a running cluster's head as HOST:PORT, or auto. Give that.") from None
    except OSError as error:
        raise KeyhopError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). Check it with ray status."
        ) from error


class Seat(NamedTuple):
    """Room on a node for one worker."""

    node: str
    number: int
    cores: int
    gpus: int


def seats_of(nodes: list[dict[str, Any]], backend: BackendName) -> list[Seat]:
    """One for each GPU. With no GPUs to use, one for each `CORES_A_WORKER` cores of a node."""
    sizes = {
        node["NodeID"]: (int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))
        for node in nodes
        if node["Alive"]
    }
    use_gpus = backend not in ("cpu", "openvino") and any(gpus for _, gpus in sizes.values())
    seats = []
    for node, (cores, gpus) in sizes.items():
        workers = gpus if use_gpus else -(-cores // CORES_A_WORKER)
        seats += [Seat(node, number, cores // workers, int(use_gpus)) for number in range(workers)]
    return seats


@dataclass
class _Hand:
    """The command's view of a worker."""

    seat: Seat
    actor: Any
    loading: Any
    """A reference to the reply to `load`, until that has come."""
    jobs: int = 0


class ClusterRunner:
    """A job whose worker dies starts again from its first frame, on any worker with room."""

    def __init__(
        self,
        bundle: Bundle,
        backend: BackendName,
        precision: Precision | None,
        lanes: int,
        ledger: Path,
        stop: threading.Event,
    ) -> None:
        import ray

        self._ray = ray
        self._stop = stop
        self._changed = threading.Condition()
        self._hands: dict[Seat, _Hand] = {}
        self._failed_starts: Counter[Seat] = Counter()
        self._last_failure = "it has no live node with a CPU. Add one, and run again."
        self._waited = False
        self._next_survey = 0.0
        engines = sorted(path for path in (bundle.folder / ENGINES_NAME).rglob("*") if path.is_file())
        files = [bundle.folder / name for name in (MANIFEST_NAME, *bundle.manifest.checksums)] + engines
        self._order = Order(
            fingerprint(*map(sha256_of, [files[0], *engines])),
            {str(path.relative_to(bundle.folder)): ray.put(path.read_bytes()) for path in files},
            backend,
            precision,
            lanes,
            Path.cwd(),
            ledger.absolute(),
        )
        self.lanes = lanes * max(1, len(seats_of(ray.nodes(), backend)))

    def run(self, job: Job) -> Outcome:
        for attempt in range(1, MOST_ATTEMPTS + 1):
            # The last attempt has a worker to itself, so that a file that crashes it takes no others along.
            room = self._order.lanes if attempt == MOST_ATTEMPTS else 1
            hand = self._take(room)
            try:
                # A worker that is only cut off may still be writing. It keeps the old files to itself.
                for draft in job.outputs.values():
                    if draft and draft.suffix == PARTIAL:
                        draft.unlink(missing_ok=True)
                reply = self._reply(hand.actor.run.remote(job))
            except self._ray.exceptions.RayError as error:
                log.warning("%s: its worker was lost (%s).", job.source.name, first_line(error))
                self._dismiss(hand)
                continue
            finally:
                with self._changed:
                    hand.jobs -= room
                    self._changed.notify()
            if reply.outcome is None:
                raise KeyhopError(reply.failure)
            return reply.outcome
        raise KeyhopError(
            f"{job.source.name}: {MOST_ATTEMPTS} workers died on it. Check the file, and the nodes' memory."
        )

    def _reply(self, reference: Any) -> Reply:
        while not self._ray.wait([reference], timeout=POLL_SECONDS)[0]:
            if self._stop.is_set():
                raise Stopped
        reply: Reply = self._ray.get(reference)
        for note in reply.notes:
            log.warning("%s", note)
        return reply

    def _take(self, room: int) -> _Hand:
        """Wait for the least busy worker that has `room` lanes free."""
        started = time.monotonic()
        with self._changed:
            while not self._stop.is_set():
                self._survey()
                ready = [hand for hand in self._hands.values() if hand.loading is None]
                hand = min(ready, key=lambda hand: hand.jobs, default=None)
                if hand and hand.jobs + room <= self._order.lanes:
                    hand.jobs += room
                    return hand
                if not (ready or self._waited) and time.monotonic() - started > PATIENCE_SECONDS:
                    self._waited = True
                    log.warning("No worker has started yet. Other jobs may be holding the cluster's nodes.")
                self._changed.wait(POLL_SECONDS)
        raise Stopped

    def _survey(self) -> None:
        """Start a worker in each empty seat, and hear from those that were loading."""
        if time.monotonic() < self._next_survey:
            return
        self._next_survey = time.monotonic() + POLL_SECONDS
        nodes = self._ray.nodes()
        dead = {node["NodeID"] for node in nodes if not node["Alive"]}
        self._hands = {seat: hand for seat, hand in self._hands.items() if seat.node not in dead}
        for seat in seats_of(nodes, self._order.backend):
            if seat not in self._hands and self._failed_starts[seat] < MOST_ATTEMPTS:
                self._hands[seat] = self._start(seat)
        if not self._hands:
            raise RunnerLost(f"No worker can run on the Ray cluster: {self._last_failure}")
        for hand in list(self._hands.values()):
            if hand.loading is not None and self._ray.wait([hand.loading], timeout=0)[0]:
                self._greet(hand)

    def _start(self, seat: Seat) -> _Hand:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        actor: Any = (
            self._ray.remote(Worker)
            .options(
                num_cpus=seat.cores,
                num_gpus=seat.gpus,
                max_concurrency=self._order.lanes,
                scheduling_strategy=NodeAffinitySchedulingStrategy(seat.node, soft=False),
            )
            .remote()
        )
        return _Hand(seat, actor, actor.load.remote(self._order, max(1, seat.cores)))

    def _greet(self, hand: _Hand) -> None:
        try:
            reply = self._reply(hand.loading)
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1].rstrip(".")
            reply = Reply(failure=f"{cause}. Check that each node has this version of keyhop.")
        if reply.failure:
            self._last_failure = reply.failure
            self._failed_starts[hand.seat] += 1
            if self._failed_starts[hand.seat] == MOST_ATTEMPTS and len(self._hands) > 1:
                log.warning("A worker is left out: %s", reply.failure)
            self._dismiss(hand)
        else:
            log.info("A worker is ready at %s", reply.device)
            hand.loading = None
            self._changed.notify_all()

    def _dismiss(self, hand: _Hand) -> None:
        with self._changed:
            if self._hands.get(hand.seat) is hand:
                del self._hands[hand.seat]
                self._ray.kill(hand.actor)
