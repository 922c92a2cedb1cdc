"""Headless Chromium, cut off from all but loopback and driven over the DevTools pipe."""

import json
import os
import select
import shutil
import subprocess
import time
from contextlib import suppress
from itertools import count

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    "--headless --remote-debugging-pipe --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run"
    " --disable-background-networking --disable-component-update --disable-sync --disable-extensions"
    " --disable-breakpad --no-proxy-server --password-store=basic --hide-scrollbars"
    # No toolbar to draw, and no new process for each page, which halves the CPU that a page takes.
    " --kiosk --disable-site-isolation-trials --disable-features=BackForwardCache,SpareRendererForSitePerProcess,"
    "RenderDocument,ProactivelySwapBrowsingInstance,WebUIOmniboxPopup,WebUIOmniboxAimPopup,OptimizationHints"
)
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
KEYS = {"Tab": (9, ""), "Enter": (13, "\r"), "Escape": (27, ""), "/": (191, "/")}


class Browser:
    def __init__(self, folder):
        # Chromium reads descriptor 3 and writes descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", CHROMIUM, *FLAGS.split()]
        self.process = subprocess.Popen(
            [*command, LOOPBACK_ONLY, f"--user-data-dir={folder}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | {"HOME": str(folder)},
        )
        self.ids, self.unread, self.events, self.session = count(1), b"", [], {}

    def __enter__(self):
        try:
            target = self.call("Target.createTarget", url="about:blank")["targetId"]
            self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
            for domain in ("Page", "Runtime", "Log", "Network"):
                self.call(f"{domain}.enable")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        self.process.stdin.close()  # which ends it
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            self.unread += (chunk := self.process.stdout.read(1 << 20))
            assert chunk, "Chromium has ended"
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        asked = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(asked).encode() + b"\0")
        while (message := self._receive()).get("id") != asked["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, where, width=1280, height=900, scheme="light", at=""):
        """`where` is a file or an address, and `at` is what follows its #."""
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.leave()  # or another # alone would load nothing
        url = where if isinstance(where, str) else where.resolve().as_uri()
        return self.loading(lambda: self.call("Page.navigate", url=f"{url}#{at}"))

    def leave(self):
        if self.js("location.href") != "about:blank":
            self.loading(lambda: self.call("Page.navigate", url="about:blank"))

    def loading(self, act):
        """Does what leads to another page, and waits for that."""
        self.events.clear()
        act()
        while not self.seen("Page.loadEventFired"):
            self._receive()
        return self.settle()

    def reload(self):
        return self.loading(lambda: self.call("Page.reload"))

    def follow(self, selector):
        return self.loading(lambda: self.js(f"document.querySelector({json.dumps(selector)}).click()"))

    def settle(self):
        """Waits until the page has drawn what it was asked for."""
        self.js(
            "(async () => {const end = Date.now() + 60000; do await new Promise((wake) => setTimeout(wake));"
            " while (document.querySelector('[aria-busy=true]') && Date.now() < end)})()"
        )
        return self

    def until(self, selector):
        """Waits for an element, even on a page that is yet to load."""
        deadline = time.monotonic() + 60
        while True:
            with suppress(AssertionError):  # the page went away while it was asked
                if self.texts(selector):
                    return self.settle()
            assert time.monotonic() < deadline, f"there is no {selector}"
            time.sleep(0.05)

    def js(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that a reader can see."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.js(f"{found}.filter((one) => one.checkVisibility()).map((one) => one.textContent.trim())")

    def click(self, selector):
        self.js(f"document.querySelector({json.dumps(selector)}).click()")
        self.settle()

    def choose(self, select_id, label):
        self.js(
            f"{{const box = document.getElementById('{select_id}');"
            f"[...box.options].find((one) => one.text === {json.dumps(label)}).selected = true;"
            "box.dispatchEvent(new Event('input'))}"
        )
        self.settle()

    def type(self, text):
        self.call("Input.insertText", text=text)
        self.settle()

    def search(self, text):
        self.js("{const box = document.getElementById('search'); box.focus(); box.select()}")
        self.type(text)

    def press(self, key):
        code, text = KEYS.get(key) or (ord(key.upper()), key)
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)
        self.settle()

    @property
    def complaints(self):
        """Exceptions, dialogs and breaches of the page's policy."""
        kinds = ("Runtime.exceptionThrown", "Page.javascriptDialogOpening", "Log.entryAdded")
        return [event for kind in kinds for event in self.seen(kind)]

    @property
    def requests(self):
        return [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
