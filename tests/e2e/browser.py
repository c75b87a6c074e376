"""The web page in headless Chromium, and a proxy that puts any words in the model's mouth."""

import json
import queue
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paths import BUILD
from serving import PATIENCE

ENTER, ESCAPE, SHIFT = "\ue007", "\ue00c", "\ue008"  # in WebDriver's protocol


def start_chromium():
    from selenium import webdriver  # here, since `make test` collects these tests and does not install it

    options = webdriver.ChromeOptions()
    for flag in "--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu", "--no-proxy-server":
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    driver = shutil.which("chromedriver")
    assert driver, "scripts/setup.sh browser installs chromedriver"  # or Selenium would download one
    chromium = webdriver.Chrome(options, webdriver.ChromeService(driver))
    chromium.set_script_timeout(PATIENCE)
    return chromium


class Page:
    """A tab of its own, so with nothing stored."""

    def __init__(self, chromium):
        self.chromium = chromium
        self.run = chromium.execute_script
        chromium.switch_to.new_window("tab")
        self.emulate(1200, 800, "light")

    def close(self):
        self.chromium.close()
        self.chromium.switch_to.window(self.chromium.window_handles[0])
        self.errors()

    def open(self, server, path="/"):
        self.chromium.get(f"http://127.0.0.1:{server.port}{path}")

    def emulate(self, width, height, scheme):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < height}
        self.chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.chromium.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def find(self, selector):
        return self.chromium.find_element("css selector", selector)

    def texts(self, selector):
        """Of those that are shown."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
        return self.run(f"return {shown}.map((node) => node.innerText)", selector)

    def figures(self):
        texts = self.texts("dt, dd")  # at once, as the page may show more of them at any time
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, (self.texts("body"), self.errors())
            time.sleep(0.05)

    def send(self, text):
        self.find("#message").send_keys(text + ENTER)

    def await_reply(self):
        self.until(lambda: self.texts("#send"))

    def ask(self, text):
        self.send(text)
        self.await_reply()
        return self.texts(".answer")[-1]

    def errors(self):
        """Since the last call: exceptions, failed requests, and whatever the Content-Security-Policy stopped."""
        return [entry["message"] for entry in self.chromium.get_log("browser")]

    def screenshot(self, name):
        (BUILD / "screenshots").mkdir(exist_ok=True)
        assert self.chromium.save_screenshot(BUILD / "screenshots" / f"{name}.png")


def delta(**fields):
    return f"data: {json.dumps({'choices': [{'delta': fields}]}, ensure_ascii=False)}\n\n".encode()


DONE = b"data: [DONE]\n\n"


class Puppet(ThreadingHTTPServer):
    """Passes on GETs under PREFIX to a real server. A POST gets the bytes that were given to `say`, up to a None."""

    PREFIX = "/under/"

    def __init__(self, heron):
        super().__init__(("127.0.0.1", 0), PuppetHandler)
        self.heron, self.port = heron, self.server_port
        self.script, self.paths, self.bodies = queue.Queue(), set(), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def say(self, *pieces):
        for piece in pieces:
            self.script.put(piece)


class PuppetHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.add(self.path)
        reply = self.server.heron.request("GET", "/" + self.path.removeprefix(Puppet.PREFIX))
        self.send_response_only(reply.status)
        for header in reply.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.body)

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response_only(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        while (piece := self.server.script.get(timeout=PATIENCE)) is not None:
            self.wfile.write(piece)
