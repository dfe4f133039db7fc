"""Video over the network. A URL may hold secrets in any part but its host, so no message quotes one."""

import re
import shutil
import ssl
import string
from http.client import HTTPException
from typing import IO, Literal
from urllib import request
from urllib.parse import quote, unquote

import av
from av.codec.hwaccel import HWAccel

from keyhop.errors import KeyhopError
from keyhop.video.containers import open_input

Transport = Literal["tcp", "udp"]

# Without `file` among these, a remote playlist cannot name a local file.
WEB_PROTOCOLS = "http,https,httpproxy,tcp,tls,crypto"
CAMERA_PROTOCOLS = "rtsp,rtsps,rtp,udp,tcp,tls"
# FFmpeg copies "username:password" into a buffer of fixed size, and cuts off the rest in silence.
MOST_CREDENTIAL_BYTES = {"rtsp": 127, "rtsps": 127, "http": 1023, "https": 1023}
MOST_URL_BYTES = 4095
LOGIN_REMEDY = "Check the username and password, in which a % is written %25"
REMEDIES: dict[type, str] = {
    av.error.HTTPUnauthorizedError: LOGIN_REMEDY,
    av.error.HTTPForbiddenError: LOGIN_REMEDY,
    av.error.HTTPNotFoundError: "Check the URL's path",
}

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
_ADDRESS = re.compile(r"(?P<server>(?:[\w.-]+|\[[\w:.%]+\])(?::\d{1,5})?)(?:[/?][^#]*)?(?:#[^@]*)?")
_SURELY_A_HOST = re.compile(r"localhost|\d+(?:\.\d+){3}|\[.*")


def scheme_of(url: str) -> str:
    """In lower case, or empty for what is not a URL."""
    return found[1].lower() if (found := _SCHEME.match(url.strip())) else ""


def is_camera(url: str) -> bool:
    return scheme_of(url) in ("rtsp", "rtsps")


def public_name(url: str) -> str:
    """scheme://host:port, or less where it is unclear which part is the host."""
    try:
        return f"{scheme_of(url)}://{_parse(url)[1]['server']}"
    except KeyhopError:
        return f"{scheme_of(url)}://..." if scheme_of(url) else "An address with no scheme"


def split_credentials(url: str) -> tuple[str, str | None, str | None]:
    """The URL without its username and password, and those two as the server knows them."""
    credentials, address = _parse(url)
    bare = f"{scheme_of(url)}://{address[0]}"
    if not credentials:
        return bare, None, None
    username, colon, password = credentials.partition(":")
    return bare, _unescape(username), _unescape(password) if colon else None


def with_credentials(url: str, username: str | None, password: str | None) -> str:
    """`url`, which has no credentials of its own, with these in the form that FFmpeg reads."""
    if username is None and password is None:
        return url
    if ":" in (username or ""):
        raise KeyhopError("the username holds a colon, which no login can send. Use another account.")
    # Escapes count against FFmpeg's limit, so only what needs one gets one.
    credentials = quote(f"{username or ''}:{password or ''}", safe="!$&'()*+,;=:", errors="surrogateescape")
    scheme, address = _scheme_and_rest(url)
    if len(credentials) > (most := MOST_CREDENTIAL_BYTES[scheme]):
        raise KeyhopError(
            f"the username and password are over FFmpeg's limit of {most} characters, "
            "where an escaped byte counts as three. Use a shorter password."
        )
    return f"{scheme}://{credentials}@{address}"


def open_url(
    url: str,
    *,
    open_seconds: float,
    read_seconds: float,
    transport: Transport = "tcp",
    verify: bool = True,
    device: HWAccel | None = None,
) -> av.container.InputContainer:
    """Raises KeyhopError, with a message that the caller puts the source's name in front of.

    `verify` checks a TLS certificate.
    PyAV's own errors quote the URL, so of those that reading raises, show only `strerror`.
    """
    address = with_credentials(*split_credentials(url)).partition("#")[0].replace(" ", "%20")
    if len(address.encode(errors="replace")) > MOST_URL_BYTES:
        raise KeyhopError(f"the URL is over FFmpeg's limit of {MOST_URL_BYTES} bytes. Download the video.")
    options = {"fpsprobesize": "0", "tls_verify": str(int(verify))}
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    if is_camera(url):
        # The session's description names the codec, so there is nothing to wait for.
        options |= {"rtsp_transport": transport, "allowed_media_types": "video", "probesize": "32"}
        options |= {"protocol_whitelist": CAMERA_PROTOCOLS, "analyzeduration": "1"}
    else:
        options |= {"protocol_whitelist": WEB_PROTOCOLS, "analyzeduration": "200000"}
        options["rw_timeout"] = str(round(max(open_seconds, read_seconds) * 1e6))
    try:
        return open_input(address, options, device, (open_seconds, read_seconds))
    except av.FFmpegError as error:
        problem = _explain(error, scheme_of(url), open_seconds)
    raise KeyhopError(problem)  # Out here, so that PyAV's error is not even its context.


def is_playlist(container: av.container.InputContainer) -> bool:
    return container.format.name in ("hls", "dash")


def is_endless(container: av.container.InputContainer) -> bool:
    """Of an open URL. A live fragmented MP4 has a duration, which is its first fragment's, but no length."""
    if is_playlist(container):
        return not container.duration
    return container.format.name == "rtsp" or (container.size or 0) <= 0


def download(url: str, file: IO[bytes], *, read_seconds: float) -> None:
    """For a server that cannot skip, and a video that needs it to. Errors are as in `open_url`."""
    bare, username, password = split_credentials(url)
    address, logins = quote(bare, safe=string.punctuation), request.HTTPPasswordMgrWithDefaultRealm()
    logins.add_password(None, public_name(url), username or "", password or "")
    opener = request.build_opener(request.HTTPBasicAuthHandler(logins), request.HTTPDigestAuthHandler(logins))
    try:
        with opener.open(address, timeout=read_seconds) as response:
            shutil.copyfileobj(response, file)
            if not response.length:
                return
        cause = "the connection was lost"
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
    raise KeyhopError(f"it cannot be downloaded ({cause}). Check the network, and the room in TMPDIR.")


def _explain(error: av.FFmpegError, scheme: str, open_seconds: float) -> str:
    if isinstance(error, av.error.ExitError):
        return f"no answer in {open_seconds:g} seconds. Check the address and the network."
    if isinstance(error, av.error.InvalidDataError):
        return "it sent no video that can be read. Check that the URL is of the video itself, not of a page."
    usual = "Check the address and the network"
    if scheme in ("https", "rtsps"):
        usual += ", and that the certificate is trusted (SSL_CERT_FILE names your own)"
    return f"{error.strerror}. {REMEDIES.get(type(error), usual)}."


def _scheme_and_rest(url: str) -> tuple[str, str]:
    if (scheme := scheme_of(url)) not in MOST_CREDENTIAL_BYTES:
        raise KeyhopError("keyhop reads only http, https, rtsp and rtsps URLs. Give one of those.")
    return scheme, url.strip().partition("://")[2]


def _parse(url: str) -> tuple[str, re.Match[str]]:
    """The credentials as typed, and what follows them. Any @ may end them, so each is tried."""
    rest = _scheme_and_rest(url)[1]
    if len(rest) > MOST_URL_BYTES or not rest.isprintable():
        raise KeyhopError(f"the URL has a control character or over {MOST_URL_BYTES} bytes. Copy it again.")
    splits = [("", rest)] + [(rest[: at.start()], rest[at.end() :]) for at in re.finditer("@", rest)]
    readings = [
        (credentials, address)
        for credentials, after in splits
        if (address := _ADDRESS.fullmatch(after)) and (not credentials or _can_log_in(credentials))
    ]
    if not readings:
        raise KeyhopError("the URL has no valid host. Write it as scheme://username:password@host:port/path.")
    if len(readings) > 1:
        raise KeyhopError(
            "it is unclear which @ in the URL comes before the host. Write every other @ as %40, "
            "and in a password / as %2F and ? as %3F."
        )
    return readings[0]


def _can_log_in(credentials: str) -> bool:
    username = credentials.partition(":")[0]
    return not (re.search("[/?#]", username) or _SURELY_A_HOST.fullmatch(username))


def _unescape(typed: str) -> str:
    try:
        plain = unquote(typed, errors="strict")
    except UnicodeDecodeError:
        return typed  # No program wrote these as escapes.
    if plain != typed and re.search("[@/?#]|%(?![0-9A-Fa-f]{2})", typed):
        raise KeyhopError(
            "the username or password has both %XX escapes and unescaped symbols. "
            "Escape them all: % as %25, @ as %40, / as %2F, ? as %3F and # as %23."
        )
    return plain
