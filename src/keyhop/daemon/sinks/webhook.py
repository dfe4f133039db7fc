"""A POST for each event."""

from collections.abc import Sequence

import httpx

from keyhop.daemon.config import WebhookConfig
from keyhop.daemon.sinks.delivery import Result
from keyhop.daemon.store import StoredEvent
from keyhop.errors import KeyhopError
from keyhop.video.urls import split_credentials


class WebhookSink:
    """Only a 2xx answer counts. A redirect is not followed, as the headers may hold a secret."""

    takes_results = False
    most_events = 1

    def __init__(self, config: WebhookConfig) -> None:
        self._url, username, password = split_credentials(config.url)
        self._client = httpx.Client(
            auth=(username or "", password or "") if username or password else None,
            headers={name.encode(): value.encode() for name, value in config.headers.items()},
            timeout=config.timeout,
        )

    def send(self, events: Sequence[StoredEvent], results: Sequence[Result]) -> None:
        for event in events:
            headers = {"Content-Type": "application/json", "Idempotency-Key": event.id}
            # Streamed, so that an answer of any length is not read.
            with self._client.stream("POST", self._url, content=event.body, headers=headers) as answer:
                if not answer.is_success:
                    raise KeyhopError(f"the server answered {answer.status_code}")

    def close(self) -> None:
        """No connection outlasts its unread answer."""
