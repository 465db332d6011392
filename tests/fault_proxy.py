"""An HTTP proxy on loopback that makes the S3 server behind it misbehave."""

import http.client
import math
import random
import re
import select
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

KINDS = ("throttle", "5xx", "reset", "short-body", "reset-in-body", "lost-response")


class Refusal(NamedTuple):
    status: int
    code: str
    message: str = "injected"


REFUSALS = {"throttle": Refusal(503, "SlowDown"), "5xx": Refusal(500, "InternalError")}


class Request(NamedTuple):
    line: str  # such as "PUT /bucket/key?partNumber=2&uploadId=x"
    headers: http.client.HTTPMessage


@dataclass
class _Rule:
    fault: object
    pattern: str
    times: float
    until: float


class FaultProxy(ThreadingHTTPServer):
    """Spoils about `rate` of the requests, and those that `script` names.

    A throttled, 5xx or reset request never reaches the server; one of the other kinds has taken effect.
    The seed fixes the sequence of faults; which request meets which depends on their order of arrival.
    Every request is held for `delay` seconds. `sent_bytes` and `received_bytes` count the bodies of answers
    and of requests, and `connections` those that clients opened.
    """

    request_queue_size = 256

    def __init__(self, upstream_url, seed=0, rate=0.1, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream_url).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rate, self.delay = rate, delay
        self.sent_bytes = self.received_bytes = self.connections = 0
        self.closing = threading.Event()
        self.injected = Counter()
        self.seen = []
        self.rules = []
        self._random = random.Random(seed)
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def script(self, fault, pattern="", times=math.inf, seconds=math.inf):
        """Gives this fault to the next requests whose line matches. The earliest rule that is left wins.

        A fault is one of KINDS, "silence" (until the client hangs up), a Refusal, None for no fault,
        or a function from the Request to one of those. With `seconds`, it is an outage that begins now.
        """
        self.rules.append(_Rule(fault, pattern, times, time.monotonic() + seconds))

    def count(self, name, amount):
        with self._lock:
            setattr(self, name, getattr(self, name) + amount)

    def choose(self, request):
        with self._lock:
            self.seen.append(request)
            for rule in self.rules:
                if rule.times and time.monotonic() < rule.until and re.search(rule.pattern, request.line):
                    rule.times -= 1
                    fault = rule.fault
                    break
            else:
                fault = self._random.choice(KINDS) if self._random.random() < self.rate else None
        fault = fault(request) if callable(fault) else fault
        if fault:
            with self._lock:
                self.injected[getattr(fault, "code", fault)] += 1
        return REFUSALS.get(fault, fault)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.count("connections", 1)
        with suppress(ConnectionError, http.client.HTTPException):  # tests kill clients and servers
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        self.server.count("received_bytes", length)
        time.sleep(self.server.delay)
        fault = self.server.choose(Request(f"{self.command} {self.path}", self.headers))
        if isinstance(fault, Refusal):
            body = f"<Error><Code>{fault.code}</Code><Message>{fault.message}</Message></Error>".encode()
            self.send_head(fault.status, [], len(body))
            self.wfile.write(b"" if self.command == "HEAD" else body)
        elif fault == "reset":
            self.reset()
        elif fault == "silence":
            while not (self.server.closing.is_set() or select.select([self.connection], [], [], 0.1)[0]):
                pass
            self.close_connection = True
        else:
            self.forward(body, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def forward(self, body, fault):
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            # Host is signed, so it goes on as it came.
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            upstream.request(self.command, self.path, body or None, headers)
            answer = upstream.getresponse()
            body = answer.read()
        if fault == "lost-response" or (fault and not body):
            self.reset()
            return
        self.send_head(answer.status, answer.getheaders(), answer.getheader("Content-Length", len(body)))
        body = body[: len(body) // 2] if fault else body
        self.server.count("sent_bytes", len(body))
        self.wfile.write(body)
        if fault == "reset-in-body":
            self.reset()
        elif fault:
            self.close_connection = True

    def send_head(self, status, headers, length):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", length)
        self.end_headers()

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
