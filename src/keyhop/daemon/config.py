"""The daemon's config. docs/config.md describes each setting."""

import ipaddress
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from keyhop.backends.shared import DEFAULT_BATCH, DEFAULT_DEADLINE
from keyhop.bundle import Bundle
from keyhop.classes import class_ids
from keyhop.daemon.config_values import (
    Listed,
    LocalPath,
    Name,
    Origin,
    Point,
    Section,
    beside_config,
    existing_file,
    expand,
    origin_of,
)
from keyhop.errors import KeyhopError
from keyhop.options import DEFAULT_MIN_SCORE, MOST_BATCH, BackendName, DecoderName, Mode, Precision
from keyhop.settings import read_settings
from keyhop.video.urls import public_name, scheme_of, split_credentials, with_credentials

MOST_CAMERAS = 256
MOST_PLACES = 64
LEAST_TOKEN_CHARACTERS = 16
WEB_SCHEMES = ("http", "https")
CAMERA_SCHEMES = ("rtsp", "rtsps", *WEB_SCHEMES)

Port = Annotated[int, Field(ge=0, le=65535)]


def _checked_url(url: str, schemes: tuple[str, ...]) -> str:
    if scheme_of(url) not in schemes:
        raise ValueError(f"give a URL that begins with {', '.join(f'{each}://' for each in schemes)}")
    _as_value_error(split_credentials, url)
    if (port := re.search(r":(\d+)$", public_name(url))) and int(port[1]) > 65535:
        raise ValueError("give a port up to 65535")
    return url


def _as_value_error(check: Callable[..., object], *arguments: object) -> None:
    try:
        check(*arguments)
    except KeyhopError as error:
        raise ValueError(str(error)) from None


def _known_label(label: str, info: ValidationInfo) -> str:
    if bundle := origin_of(info).bundle:
        _as_value_error(class_ids, bundle.manifest.labels, label)
    return label


def _spanning(least: int) -> AfterValidator:
    def check(points: list[list[float]]) -> list[list[float]]:
        if len(points) < least or np.linalg.matrix_rank(np.subtract(points, points[0]), 1e-6) < least - 1:
            raise ValueError(
                "give 2 different [x, y] points"
                if least == 2
                else "give 3 or more [x, y] points, not in a row"
            )
        return points

    return AfterValidator(check)


Zone = Annotated[list[Point], Field(max_length=256), _spanning(3)]
Line = Annotated[list[Point], Field(max_length=2), _spanning(2)]


class CameraConfig(Section, frozen=True):
    url: str = Field(repr=False, max_length=4096, description="An RTSP or HTTP URL.")
    username: str | None = Field(default=None, repr=False)
    password: str | None = Field(default=None, repr=False)
    mode: Mode | None = None
    classes: Annotated[list[Annotated[str, AfterValidator(_known_label)]], Listed] = Field(
        default=[], max_length=4096
    )
    threshold: float = Field(default=DEFAULT_MIN_SCORE, ge=0, le=1)
    zones: dict[Name, Zone] = Field(default={}, max_length=MOST_PLACES)
    lines: dict[Name, Line] = Field(default={}, max_length=MOST_PLACES)
    max_gap: float = Field(default=10, ge=0.1, le=3600)
    open_timeout: float = Field(default=8, ge=0.1, le=600)
    read_timeout: float = Field(default=5, ge=0.1, le=600)
    transport: Literal["tcp", "udp"] = "tcp"
    verify_tls: bool = True
    loop: bool = False
    decoder: DecoderName = "cpu"

    @field_validator("url")
    @classmethod
    def _url_or_file(cls, url: str, info: ValidationInfo) -> str:
        url = url.strip()
        path = url.removeprefix("file://")
        if origin_of(info).folder is None or "://" in path:
            return _checked_url(url, CAMERA_SCHEMES)
        file = beside_config(Path(path), info)
        # A missing file stops no other camera. But a mistyped URL must not pass for one, and be shown.
        if origin_of(info).needs_files or not re.fullmatch(r"(?!\d+\.\d+\.)[^:@?=]*\.\w{2,5}", path):
            existing_file(file, "Give a video file, or an rtsp:// or http:// URL")
        return str(file)

    @field_validator("mode")
    @classmethod
    def _known_mode(cls, mode: Mode | None, info: ValidationInfo) -> Mode | None:
        if bundle := origin_of(info).bundle:
            _as_value_error(bundle.choose_mode, mode)
        return mode

    @model_validator(mode="after")
    def _usable_credentials(self) -> "CameraConfig":
        _as_value_error(self.address)
        return self

    @property
    def is_file(self) -> bool:
        return self.url.startswith("/")

    def address(self) -> str:
        """What to open, with its credentials."""
        if self.is_file:
            return self.url
        bare, username, password = split_credentials(self.url)
        return with_credentials(bare, self.username or username, self.password or password)

    def shown(self) -> str:
        return Path(self.url).name if self.is_file else public_name(self.url)


class ModelConfig(Section, frozen=True):
    name: str | None = None
    bundle: LocalPath | None = None
    size: str | None = None
    weights: Annotated[list[LocalPath], Listed] | None = None
    settings: LocalPath | None = None
    labels: LocalPath | None = None
    backend: BackendName = "auto"
    precision: Precision | None = None
    batch: int = Field(default=DEFAULT_BATCH, ge=1, le=MOST_BATCH)
    deadline: float = Field(default=DEFAULT_DEADLINE, ge=0.02, le=30)

    @field_validator("name")
    @classmethod
    def _hub_or_path(cls, name: str, info: ValidationInfo) -> str:
        return str(path) if (path := beside_config(Path(name), info)).exists() else name


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class HttpConfig(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Port = 8420
    token: str | None = Field(default=None, repr=False)

    @field_validator("token")
    @classmethod
    def _long_enough(cls, token: str) -> str:
        if len(token := token.strip()) < LEAST_TOKEN_CHARACTERS or not token.isprintable():
            raise ValueError(f"give one line of {LEAST_TOKEN_CHARACTERS} characters or more")
        return token

    @model_validator(mode="after")
    def _closed_to_strangers(self) -> "HttpConfig":
        if not (self.token or is_loopback(self.host)):
            raise ValueError("a host other than 127.0.0.1, ::1 or localhost needs a token")
        return self


class JsonLinesConfig(Section, frozen=True):
    folder: LocalPath
    results: bool = True
    megabytes: float = Field(default=64, ge=0.001, le=1e6)
    keep: int = Field(default=4, ge=1, le=1000)


def _matching(pattern: str, allowed: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"give {allowed}")
        return text

    return AfterValidator(check)


class MqttConfig(Section, frozen=True):
    host: Annotated[
        str, _matching(r"[\w.-]+|([0-9A-Fa-f]*:){2,}[0-9A-Fa-f.]*", "a name or address, and its port as port")
    ]
    port: Port | None = None
    username: str | None = Field(default=None, repr=False)
    password: str | None = Field(default=None, repr=False)
    tls: bool = False
    ca_file: Annotated[LocalPath, AfterValidator(lambda path: existing_file(path))] | None = None
    version: Literal["5", "3.1.1"] = "5"
    prefix: Annotated[
        str,
        _matching(
            r"(?!\$)[^#+\x00-\x1f]{1,256}", "a topic of up to 256 characters, with no # or + or first $"
        ),
    ] = "keyhop"
    results: bool = False

    @model_validator(mode="after")
    def _whole_login(self) -> "MqttConfig":
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        return self


def _header_value(value: str) -> str:
    if not (value := value.strip()).isprintable():
        raise ValueError("a header's value is one line")
    return value


class WebhookConfig(Section, frozen=True):
    url: Annotated[str, AfterValidator(lambda url: _checked_url(url.strip(), WEB_SCHEMES))] = Field(
        repr=False
    )
    headers: dict[
        Annotated[str, _matching(r"[A-Za-z0-9_-]+", "a header's name, of letters, digits and -")],
        Annotated[str, BeforeValidator(expand), AfterValidator(_header_value)],
    ] = Field(default={}, repr=False)
    timeout: float = Field(default=10, ge=0.1, le=600)


class SinksConfig(Section, frozen=True):
    jsonl: JsonLinesConfig | None = None
    mqtt: MqttConfig | None = None
    webhooks: dict[Name, WebhookConfig] = Field(default={}, max_length=32)


class StateConfig(Section, frozen=True):
    folder: LocalPath | None = None
    events: int = Field(default=100_000, ge=10, le=100_000_000)


class Config(Section, frozen=True):
    cameras: dict[Name, CameraConfig] = Field(default={}, max_length=MOST_CAMERAS)
    model: ModelConfig = ModelConfig()
    http: HttpConfig = HttpConfig()
    sinks: SinksConfig = SinksConfig()
    state: StateConfig = StateConfig()


def read_config(path: Path, bundle: Bundle | None = None, *, needs_files: bool = False) -> Config:
    """With the `bundle`, classes and modes are checked too."""
    return read_settings(
        path, Config, as_typed=True, context=Origin(path.absolute().parent, os.environ, bundle, needs_files)
    )
