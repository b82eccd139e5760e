"""The HTTP server, which listens on the loopback interface only."""

import asyncio
import errno
import logging
import socket
import sys
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from bokeh.application import Application
from bokeh.application.handlers import FunctionHandler
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.web import ErrorHandler

from jaxnn import Data, Rule
from jaxnn.play.session.menus import Menus, build_menus
from jaxnn.play.ui.page import Page

LOOPBACK_ADDRESS = "127.0.0.1"


def serve(
    port: int = 5006,
    *,
    rules: Mapping[str, Callable[..., Rule]] | None = None,
    datasets: Mapping[str, Data | Callable[..., Data]] | None = None,
    browser: bool = True,
) -> None:
    """Serve the playground on 127.0.0.1, and block until Ctrl-C.

    Each browser tab has its own session, which trains 256 seeds at once with `fit`.

    Args:
        port: The TCP port. If it is 0 or in use, the operating system assigns a free one.
        rules: Additional entries for the rule menu, by label. Each is a function that returns a
            `Rule`. It may have the parameters `rate`, the learning rate, which is traced, and
            `loss`, the default loss for the dataset's targets.
        datasets: Additional entries for the dataset menu, by label. Each is a `Data`, or a
            function from a PRNG key to a `Data` that may also have the parameter `noise`. It has
            at most 2,000 rows, one or two inputs, one target and no row weights.
        browser: Whether to open the page in the default web browser.

    Raises:
        TypeError: If an entry of `rules` or `datasets` has none of these forms.
        ValueError: If `port` is outside 0 to 65535.
        OSError: If `port` cannot be bound for a reason other than being in use.

    Examples:
        >>> import jaxnn, optax
        >>> rules = {"Lion": lambda rate, loss: jaxnn.descent(optax.lion(rate), loss)}
        >>> serve(rules=rules, datasets={"Rings": jaxnn.datasets.circles})  # doctest: +SKIP

        The arguments are validated before the server starts:

        >>> serve(70000, rules=rules)
        Traceback (most recent call last):
        ValueError: port must be an integer from 0 to 65535; got 70000.
    """
    menus = build_menus(rules or {}, datasets or {})
    if not 0 <= port < 2**16:
        raise ValueError(f"port must be an integer from 0 to 65535; got {port}.")
    # Bokeh logs a warning when a tab closes its WebSocket during a frame, which is harmless.
    logging.getLogger("bokeh.server.views.ws").setLevel(logging.ERROR)
    with suppress(KeyboardInterrupt):
        asyncio.run(_run_server(menus, port, browser))


async def _run_server(menus: Menus, port: int, open_browser: bool) -> None:
    sockets = _bind_port(port)
    hosts = [f"{name}:{sockets[0].getsockname()[1]}" for name in (LOOPBACK_ADDRESS, "localhost")]
    application = _SameOriginApplication(
        Application(FunctionHandler(partial(Page, menus))), extra_websocket_origins=hosts
    )
    http_server = HTTPServer(application)
    http_server.add_sockets(sockets)
    BaseServer(IOLoop.current(), application, http_server).start()
    url = f"http://{hosts[0]}/"
    print(f"The playground is at {url} (Ctrl-C stops it)", flush=True)
    if open_browser:
        await asyncio.to_thread(webbrowser.open, url)
    await asyncio.Event().wait()


def _bind_port(port: int) -> list[socket.socket]:
    """Bind `port` on the loopback interface, or a free port if it is in use."""
    try:
        return bind_sockets(port, LOOPBACK_ADDRESS)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise OSError(f"Cannot listen on port {port}: {error.strerror}.") from None
        print(f"Port {port} is in use; listening on a free port instead.", file=sys.stderr)
        return bind_sockets(0, LOOPBACK_ADDRESS)


class _SameOriginApplication(BokehTornado):
    """Answers 403 to an unknown `Host` header, and to cross-origin requests except navigations.

    A page of another origin may thus link to the playground, but not fetch it, embed it in a
    frame or open its WebSocket.
    """

    def find_handler(self, request: HTTPServerRequest, **kwargs: object) -> HTTPMessageDelegate:
        origin, headers = f"http://{request.host}", request.headers
        is_same_origin = headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        is_navigation = headers.get("Sec-Fetch-Dest") == "document"
        if (
            request.host in self.websocket_origins
            and headers.get("Origin", origin) == origin
            and (is_same_origin or is_navigation)
        ):
            return super().find_handler(request, **kwargs)
        return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})
