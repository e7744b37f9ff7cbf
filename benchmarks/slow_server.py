"""A loopback server with a hosted model's latency, which gives every tool an equally long reason."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

LATENCY, SECONDS_PER_TOKEN = 0.3, 0.02
TOKENS_PER_CLUSTER, TOKENS_PER_NAME = 65, 5
REASON = "The leading markers are canonical for this type, and those of its neighbours are absent."


def _answer(body: dict) -> tuple[str, int]:
    """Return a reply in the format that the tool asks for, and the tokens that it is charged."""
    prompt = "\n".join(message["content"] for message in body["messages"])
    schema = body.get("response_format", {}).get("json_schema", {}).get("name")
    if schema == "PredictedCellTypeOutput":
        return json.dumps({"cell_type": "T cell", "marker_gene_description": REASON}), TOKENS_PER_CLUSTER
    if schema:
        # cell-annotator's other requests get the shortest valid replies, which flatters it.
        markers = [{"cell_type_name": "T cell", "expected_marker_genes": ["CD3D"]}]
        fields = {"cell_type_list": ["T cell"], "expected_markers_per_cell_type": markers}
        return json.dumps(fields | {"mapped_global_name": "T cell"}), TOKENS_PER_NAME
    if clusters := re.findall(r"^Cluster (\w+):", prompt, re.MULTILINE):
        row = {"cell_type": "T cell", "marker_genes": "CD3D", "gene_expression": REASON}
        return json.dumps([{"cluster_id": name, **row} for name in clusters]), TOKENS_PER_CLUSTER * len(
            clusters
        )
    return f"Reasoning: {REASON}\nLabel: T cell\nConfidence: 0.9", TOKENS_PER_CLUSTER


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        text, tokens = _answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        time.sleep(LATENCY + SECONDS_PER_TOKEN * tokens)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        content = json.dumps(
            {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": tokens}}
        )
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *args: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving() -> Iterator[str]:
    """Yield the server's address."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
