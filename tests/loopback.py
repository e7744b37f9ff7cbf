"""An OpenAI-compatible server on loopback whose replies a test scripts."""

import contextlib
import json
import sys
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import scllm

DROP = object()
"""Return this to close the connection without a reply."""


@dataclass
class Raw:
    """A response with any status. The body is JSON data, bytes, or an iterator of bytes."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    path: str
    headers: dict
    body: dict

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return Raw(200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 20}})


def error(status, message="error", code=None, **headers):
    return Raw(
        status,
        {"error": {"message": message, "code": code}},
        {k.replace("_", "-"): v for k, v in headers.items()},
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = Call(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.calls.append(call)
        reply = self.server.reply(call)
        if reply is DROP:
            self.close_connection = True
            return
        reply = reply if isinstance(reply, Raw) else completion(reply)
        content = json.dumps(reply.body).encode() if isinstance(reply.body, dict | list) else reply.body
        whole = isinstance(content, bytes)
        self.close_connection = not whole
        headers = {"content-type": "application/json", **reply.headers}
        with contextlib.suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in (headers | ({"content-length": len(content)} if whole else {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in [content] if whole else content:
                self.wfile.write(chunk)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    """Set `reply` to a function from a `Call` to text, `Raw` or `DROP`; read `calls` afterwards."""

    request_queue_size = 128

    def __init__(self, reply=lambda call: "Label: T cell"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.calls, self.closed = reply, [], Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *args):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not self.closed.is_set() and not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def llm(self, model="test-model", **options):
        return scllm.llm.OpenAI(model, base_url=self.url, **options)
