"""Who may call. There are no cookies, so a browser sends nothing that proves who it is unasked."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keyhop.daemon.config import is_loopback

MOST_BODY_BYTES = 256 << 10
PAGE_PATHS = re.compile(r"/|/page/[\w.]+")
PROBE_PATHS = ("/healthz", "/readyz")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Guard:
    """With a token, only the empty page and the probes are open, and the probes then name no camera.

    Without one, keyhop listens on loopback, and the danger is another site in the operator's browser.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, is_page = Headers(scope=scope), PAGE_PATHS.fullmatch(scope["path"])
        scope["trusted"] = self._token is None or _bears(headers, self._token)
        if not (scope["trusted"] or is_page or scope["path"] in PROBE_PATHS):
            return _refused(
                401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
            )
        if self._token is None:
            host = headers.get("host", "localhost")
            # Another site can point a name of its own at 127.0.0.1, and would then be of our origin.
            if not is_loopback(re.sub(r":\d+$", "", host).strip("[]").lower()):
                return _refused(403, "Use 127.0.0.1 or localhost, or set http.token to use another name.")
            own = headers.get("origin", f"http://{host}") == f"http://{host}"
            if not (is_page or (own and headers.get("sec-fetch-site", "none") in ("none", "same-origin"))):
                return _refused(403, "Requests from other sites are refused.")
        if "transfer-encoding" in headers:
            return _refused(411, "Send a Content-Length.")
        if int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return _refused(413, f"A request can have {MOST_BODY_BYTES} bytes at most.")
        return None


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode())


def _refused(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": reason}, status, headers)
