import json
import os
import shutil
import subprocess
import threading

import matplotlib.pyplot as plt
import pytest

import scllm

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]


class Browser:
    """One tab of headless Chromium, driven over its DevTools pipe."""

    def __init__(self, program, profile):
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *FLAGS]
        self.process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.buffer, self.events, self.session = b"", [], {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.send(f"{domain}.enable")

    def _read(self):
        watchdog = threading.Timer(60, self.process.kill)
        watchdog.start()
        while b"\0" not in self.buffer and (chunk := self.process.stdout.read1()):
            self.buffer += chunk
        watchdog.cancel()
        message, _, self.buffer = self.buffer.partition(b"\0")
        assert message, "Chromium has stopped."
        return json.loads(message)

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self._read()):
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, width=1280):
        self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._read())

    def run(self, script):
        outcome = self.send("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in outcome, outcome
        return outcome["result"].get("value")

    def texts(self, selector):
        """Return the text of the visible elements that match."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{found}.filter(e => e.checkVisibility()).map(e => e.textContent.trim())")

    def click(self, selector):
        self.run(
            f"document.querySelector({json.dumps(selector)})"
            ".dispatchEvent(new MouseEvent('click', {bubbles: true}))"
        )

    def search(self, text):
        self.run("document.querySelector('#search').focus(); document.querySelector('#search').select()")
        self.send("Input.insertText", text=text)

    def close(self):
        self.process.communicate(b'{"id": 1, "method": "Browser.close"}\0', timeout=60)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    running = Browser(program, tmp_path_factory.mktemp("profile"))
    yield running
    running.close()


@pytest.fixture(autouse=True)
def shown(monkeypatch):
    """Record calls of `plt.show`, and close the figures afterwards."""
    calls = []
    monkeypatch.setattr(plt, "show", lambda: calls.append(True))
    yield calls
    plt.close("all")


@pytest.fixture(scope="session")
def _labelled(_pbmc):
    adata = _pbmc.copy()
    adata.obs["leiden"] = adata.obs["cell_type"].cat.rename_categories(list("012345678"))
    scllm.tl.annotate(adata, tissue="PBMC")
    return adata


@pytest.fixture
def labelled(_labelled):
    """The blood cells, annotated from the atlas."""
    return _labelled.copy()
