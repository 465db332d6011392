import socket

import pytest
from support import fails, free_port, wait_until

from tokbin import ExecutionError
from tokbin.errors import Code
from tokbin.jobs import ray_setup


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", "http://127.0.0.1:{}", "ray://127.0.0.1:{}", "127.0.0.1:port"]
)
def test_an_address_that_cannot_be_joined_is_refused_at_once(form):
    address = form.format(free_port())
    with fails(ExecutionError, Code.RAY_UNAVAILABLE, address):
        ray_setup.check_address(address)


def test_a_head_that_falls_silent_is_noticed(monkeypatch):
    monkeypatch.setattr(ray_setup, "PROBE_SECONDS", 0.2)
    monkeypatch.setattr(ray_setup, "SILENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        head = ray_setup.Head(f"127.0.0.1:{server.getsockname()[1]}")
        assert head.answers()
    with fails(ExecutionError, Code.RAY_UNAVAILABLE, "is gone", "resume"):
        wait_until(head.check, 10)
