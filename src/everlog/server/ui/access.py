"""Lets in only the browser that opened the printed link, and only from the inspector's own pages."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlog.server.ui.rendering import problem

# Any port will do, so that a tunnel works. DNS rebinding changes the host name, so only that is checked.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost)(?::(?P<port>[0-9]{1,5}))?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # With no-referrer, a browser would blank the Origin of our own forms.
    "x-content-type-options": "nosniff",
}


class AccessControl:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token: str | None = token
        self._cookie = secrets.token_urlsafe(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._intercept(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """A refusal or the login's redirect. None lets the request through to the pages."""
        host = _LOOPBACK.fullmatch(request.headers.get("host", ""))
        if not host:
            return problem(400, "The inspector answers only at 127.0.0.1. Open the link that `everlog ui` printed.")
        own, is_reading = f"http://{host[0]}", request.method in ("GET", "HEAD")
        if request.headers.get("origin", own if is_reading else None) != own:
            return problem(403, "This request did not come from the inspector's own pages, so nothing was done.")
        name = f"everlog-{host['port'] or 80}"  # A browser shares cookies between ports.
        is_known = _is_same(request.cookies.get(name), self._cookie)
        token = request.query_params.get("token") if request.method == "GET" else None
        if token is not None and (is_known or _is_same(token, self._token)):
            self._token = None
            redirect = RedirectResponse("/", 303)
            redirect.set_cookie(name, self._cookie, httponly=True, samesite="lax")
            return redirect
        if is_known or request.scope["path"].startswith("/static/"):
            return None
        return problem(403, "Open the link that `everlog ui` printed. It works once: for a new one, start it again.")


def _is_same(given: str | None, secret: str | None) -> bool:
    return given is not None and secret is not None and secrets.compare_digest(given.encode(), secret.encode())
