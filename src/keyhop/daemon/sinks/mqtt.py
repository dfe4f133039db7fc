"""MQTT: events at QoS 1, results at QoS 0, and a retained status that the broker clears if keyhop dies."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from paho.mqtt.client import Client, MQTTMessageInfo, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from keyhop.daemon.config import MqttConfig
from keyhop.daemon.config_values import escaped_name
from keyhop.daemon.sinks.delivery import Result
from keyhop.daemon.store import StoredEvent
from keyhop.errors import KeyhopError

ANSWER_SECONDS = 5
KEEPALIVE_SECONDS = 15


class MqttSink:
    """Each connection has a new client, so that the only queue is the one on disk."""

    most_events = 100

    def __init__(self, config: MqttConfig) -> None:
        self.takes_results = config.results
        self._config = config
        self._status_topic = f"{config.prefix}/status"
        self._client: Client | None = None
        self._refusals: list[ReasonCode] = []

    def send(self, events: Sequence[StoredEvent], results: Sequence[Result]) -> None:
        client = self._client or self._connect()
        if not client.is_connected():
            raise KeyhopError("the connection to the broker was lost")
        sent = [client.publish(self._topic(event.camera, "events"), event.body, qos=1) for event in events]
        sent += [client.publish(self._topic(camera, "results"), line) for camera, line in results]
        for message in sent:
            _confirm(message)
        if self._refusals:
            raise KeyhopError(f"the broker refused a message ({self._refusals[0]})")

    def close(self) -> None:
        if client := self._client:
            self._client = None
            if client.is_connected():
                with suppress(KeyhopError):
                    _confirm(client.publish(self._status_topic, "offline", qos=1, retain=True), seconds=0.5)
            client.disconnect()
            client.loop_stop()

    def _topic(self, camera: str, kind: str) -> str:
        return f"{self._config.prefix}/{escaped_name(camera)}/{kind}"

    def _connect(self) -> Client:
        config = self._config
        protocol = MQTTv5 if config.version == "5" else MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, protocol=protocol, reconnect_on_failure=False)
        self._refusals = refusals = []
        client.on_publish = lambda _client, _data, _id, reason, _properties: (
            refusals.append(reason) if reason.is_failure else None
        )
        client.username_pw_set(config.username, config.password)
        if tls := config.tls or config.ca_file is not None:
            client.tls_set(config.ca_file and str(config.ca_file))  # type: ignore[arg-type]
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        answer: Future[ReasonCode] = Future()
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answer.set_result(reason)
        client.connect(config.host, config.port or (8883 if tls else 1883), KEEPALIVE_SECONDS)
        self._client = client
        client.loop_start()
        if (reason := answer.result(ANSWER_SECONDS)).is_failure:
            raise KeyhopError(f"the broker refused the connection ({reason})")
        _confirm(client.publish(self._status_topic, "online", qos=1, retain=True))
        return client


def _confirm(message: MQTTMessageInfo, seconds: float = ANSWER_SECONDS) -> None:
    with suppress(RuntimeError, ValueError):
        message.wait_for_publish(seconds)
        if message.is_published():
            return
    raise KeyhopError("the broker did not acknowledge a message")
