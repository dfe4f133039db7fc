import json
import sqlite3
from contextlib import closing

import pytest

from daemon_rig import PATIENCE, until
from daemon_rig.servers import Broker, WebServer
from keyhop import KeyhopError
from keyhop.daemon.config import SinksConfig
from keyhop.daemon.sinks import Sinks
from keyhop.daemon.store import Store

PASSWORD = "p@ss/#?% ü'"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "state", capacity=50)


@pytest.fixture
def start(store):
    sinks = Sinks(store)

    def configure(**config):
        sinks.configure(SinksConfig.model_validate(config))
        return sinks

    yield configure
    configure()


def put(store, numbers, camera="gate"):
    store.put(camera, [{"n": n} for n in numbers])
    assert store.flush(PATIENCE)


def numbers(events):
    return list(dict.fromkeys(event["n"] for event in events))


def test_mqtt_loses_nothing_to_a_restart_of_the_broker(store, start, tmp_path, program):
    program("mosquitto")
    with Broker(tmp_path, PASSWORD) as broker:
        login = {"host": "127.0.0.1", "port": broker.port, "username": "keyhop"}
        wrong = start(mqtt=login | {"password": "wrong"}).deliveries["mqtt"]
        put(store, [0], "a/+#")
        until(lambda: "refused the connection" in (wrong.fault or ""))
        sinks = start(mqtt=login | {"password": PASSWORD, "results": True})
        until(broker.events)
        broker.stop()
        put(store, range(1, 30))
        until(lambda: sinks.deliveries["mqtt"].fault)
        broker.start()
        until(lambda: numbers(broker.events()) == list(range(30)))
        # A result is not sent again if the connection fails.
        until(lambda: sinks.offer("gate", lambda: "{}") or ("keyhop/gate/results", "{}") in broker.messages)
        assert broker.messages[0] == ("keyhop/status", "online")
        assert (
            next(topic for topic, _ in broker.messages if topic != "keyhop/status")
            == "keyhop/a%2F%2B%23/events"
        )
        start()
        until(lambda: broker.messages[-1] == ("keyhop/status", "offline"))


def test_an_event_that_the_broker_forbids_is_not_delivered(store, start, tmp_path, program):
    program("mosquitto")
    with Broker(tmp_path, rules="topic readwrite keyhop/status\n") as broker:
        delivery = start(mqtt={"host": "127.0.0.1", "port": broker.port}).deliveries["mqtt"]
        put(store, [0])
        until(lambda: "Not authorized" in (delivery.fault or ""))
        assert delivery.waiting == 1


def test_a_change_that_fails_leaves_the_old_sinks_running(store, start):
    with WebServer() as server, closing(sqlite3.connect(store.path, PATIENCE)) as other:
        start(webhooks={"a": {"url": server.url}})
        other.execute("CREATE TRIGGER full BEFORE INSERT ON notes BEGIN SELECT RAISE(FAIL, 'disk full'); END")
        with pytest.raises(KeyhopError, match="disk full"):
            start(webhooks={"a": {"url": server.url, "timeout": 3}})
        other.execute("DROP TRIGGER full")
        put(store, [0])
        assert numbers(until(server.events)) == [0]


def test_a_failing_webhook_holds_up_no_other_and_then_gets_everything(store, start):
    with WebServer() as failing, WebServer() as working:
        failing.status = 500
        hooks = {
            "failing": {"url": failing.url.replace("//", "//me:secret@"), "headers": {"X-Key": "kü"}},
            "working": {"url": working.url},
        }
        delivery = start(webhooks=hooks).deliveries["webhook failing"]
        put(store, range(5))
        until(lambda: len(working.events()) == 5)
        until(lambda: delivery.fault == "the server answered 500")
        assert delivery.waiting == 5
        failing.status = 200
        until(lambda: failing.events() == working.events())
        headers, event = failing.posts[0]
        assert (headers["Idempotency-Key"], headers["Authorization"]) == (event["id"], "Basic bWU6c2VjcmV0")


def test_a_full_queue_drops_its_oldest_events_and_counts_them(store, start):
    with WebServer() as server:
        server.status = 503
        delivery = start(webhooks={"a": {"url": server.url}}).deliveries["webhook a"]
        put(store, range(80))
        server.status = 200
        until(lambda: not delivery.waiting)
        assert numbers(server.events()) == list(range(30, 80)) and delivery.lost == 30


def test_json_lines_rotate_and_mend_a_torn_line(store, start, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "events.jsonl").write_text('{"n": -1}\n{"n": ')
    sinks = start(jsonl={"folder": folder, "megabytes": 0.001, "keep": 2})

    def lines():
        return [json.loads(line) for path in sorted(folder.glob("events*"))[::-1] for line in path.open()]

    for first, kept in ((0, -1), (20, -1), (40, -1), (60, 20)):
        put(store, range(first, first + 20))
        until(lambda: not sinks.deliveries["jsonl"].waiting)
        assert numbers(lines()) == list(range(kept, first + 20))
    sinks.offer("../x", lambda: "{}")
    until((folder / "results-%2E%2E%2Fx.jsonl").exists)


def test_events_wait_out_a_disk_that_cannot_be_written(store):
    with closing(sqlite3.connect(store.path, PATIENCE)) as other:
        other.execute(
            "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'disk full'); END"
        )
        store.put("gate", [{"n": 1}], scene="[1]")
        assert "disk full" in until(lambda: store.fault) and store.notes("scene") == {}
        other.execute("DROP TRIGGER full")
    assert store.flush(PATIENCE) and (len(store.latest(9)), store.notes("scene"), store.fault) == (
        1,
        {"gate": "[1]"},
        None,
    )


def test_a_state_folder_is_private_and_has_one_owner(store, tmp_path):
    assert all(path.stat().st_mode & 0o077 == 0 for path in store.path.parent.glob("*.sqlite*"))
    with pytest.raises(KeyhopError, match="Another keyhop serve"):
        Store(store.path.parent, 50)
    (tmp_path / "keyhop.sqlite").write_text("not a database" * 100)
    with pytest.raises(KeyhopError, match="move it away"):
        Store(tmp_path, 50)
