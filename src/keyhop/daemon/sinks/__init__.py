"""Where events and results go. Each sink has its own thread, so none can hold up another, or a camera."""

from collections.abc import Callable

from keyhop.daemon.config import JsonLinesConfig, MqttConfig, SinksConfig, WebhookConfig
from keyhop.daemon.sinks.delivery import Delivery, Sink
from keyhop.daemon.sinks.json_lines import JsonLinesSink
from keyhop.daemon.sinks.mqtt import MqttSink
from keyhop.daemon.sinks.webhook import WebhookSink
from keyhop.daemon.store import Store

KINDS: dict[type, Callable[..., Sink]] = {
    JsonLinesConfig: JsonLinesSink,
    MqttConfig: MqttSink,
    WebhookConfig: WebhookSink,
}


class Sinks:
    """A sink is known by its name, so one whose address is corrected still gets what was waiting for it."""

    def __init__(self, store: Store) -> None:
        self.deliveries: dict[str, Delivery] = {}
        self._store = store
        self._configs: dict[str, object] = {}

    def configure(self, config: SinksConfig) -> None:
        webhooks = {f"webhook {name}": each for name, each in config.webhooks.items()}
        named = {"jsonl": config.jsonl, "mqtt": config.mqtt, **webhooks}
        configs: dict[str, object] = {name: each for name, each in named.items() if each}
        kept = {
            name: each for name, each in self.deliveries.items() if configs.get(name) == self._configs[name]
        }
        # Making one can fail, so all are made before any is stopped.
        made = {
            name: Delivery(name, KINDS[type(each)](each), self._store)
            for name, each in configs.items()
            if name not in kept
        }
        for name in self.deliveries.keys() - kept.keys():
            self.deliveries[name].stop()
        for name, delivery in made.items():
            delivery.start(after=self.deliveries.get(name))
        self.deliveries = kept | made
        self._configs = configs

    def offer(self, camera: str, make_line: Callable[[], str]) -> None:
        """A result, which is only put into words if a sink takes results."""
        if takers := [each for each in self.deliveries.values() if each.sink.takes_results]:
            line = make_line()
            for delivery in takers:
                delivery.offer(camera, line)
