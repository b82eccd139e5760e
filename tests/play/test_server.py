"""The HTTP server."""

import socket
import subprocess
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import pytest

from experiments.benchmarks.browser import PLAY_COMMAND, start_playground


class Server(NamedTuple):
    url: str
    process: subprocess.Popen


@pytest.fixture(scope="module")
def server():
    with start_playground() as (url, process):
        yield Server(url, process)


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        ("/", {}, 200),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("/autoload.js", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 403),
        ("/", {"Host": "other.test"}, 403),
        (
            "/ws",
            {"Origin": "http://other.test", "Upgrade": "websocket", "Connection": "Upgrade"},
            403,
        ),
    ],
)
def test_server_rejects_cross_origin_requests(server, path, headers, expected_status):
    connection = HTTPConnection(urlsplit(server.url).netloc)
    connection.request("GET", path, headers=headers)
    assert connection.getresponse().status == expected_status


def test_server_listens_only_on_loopback(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_server_falls_back_to_free_port_when_port_is_in_use():
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        command = *PLAY_COMMAND, "--port", str(port)
        with start_playground(*command, stderr=subprocess.PIPE) as (url, process):
            expected_message = f"Port {port} is in use; listening on a free port instead.\n"
            assert process.stderr.readline() == expected_message
            assert urlsplit(url).port != port
    assert process.returncode == 0
