"""The real server, a browser, and pictures for them."""

import io
import json
import os
import random
import shutil
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import contextmanager

from PIL import Image, ImageDraw

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def launch(playwright):
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on the PATH"
    return playwright.chromium.launch(executable_path=chromium, args=QUIET)


def picture(seed, quality=90):
    """A JPEG of shapes. Each seed gives another."""
    chance = random.Random(seed)
    image = Image.new("RGB", (320, 240), tuple(chance.randbytes(3)))
    draw = ImageDraw.Draw(image)
    for _ in range(12):
        x, y = chance.randrange(280), chance.randrange(200)
        box = (x, y, x + chance.randrange(20, 140), y + chance.randrange(20, 140))
        chance.choice([draw.ellipse, draw.rectangle])(box, fill=tuple(chance.randbytes(3)))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


class Server:
    def __init__(self, process, environment):
        self.process, self.environment = process, environment
        listening = self.wait_for("listening")
        self.url, self.grpc = (f"http://{listening[port]}" for port in ["http", "address"])

    def wait_for(self, message):
        log = []
        for line in self.process.stderr:
            log.append(line)
            if line.startswith("{") and (entry := json.loads(line))["message"] == message:
                return entry
        raise AssertionError(f"no {message!r} in {log}")

    def wait_until_ready(self):
        self.wait_for("ready")
        threading.Thread(target=self.process.stderr.read, daemon=True).start()

    def run(self, *arguments):
        command = [os.environ["LOOKALIKE_BINARY"], *arguments, "--server", self.grpc]
        subprocess.run(command, env=self.environment, check=True)

    def call(self, route, body=None, **parameters):
        url = f"{self.url}/v1/{route}?{urllib.parse.urlencode(parameters)}"
        directly = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with directly.open(url, body) as response:
            return json.load(response)

    def import_codes(self, file, collection, items):
        file.write_text("".join(json.dumps(item) + "\n" for item in items))
        self.run("import", file, "--collection", collection)


@contextmanager
def serving(data, *options, ready=True, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("LOOKALIKE_") or name == "LOOKALIKE_CACHE"
    }
    environment = {**inherited, "ORT_DISABLE_TELEMETRY": "1", **variables}
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [os.environ["LOOKALIKE_BINARY"], "serve", "--data", data, *ports, *options]
    process = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
    try:
        server = Server(process, environment)
        if ready:
            server.wait_until_ready()
        yield server
    finally:
        process.kill()
        process.wait()


def choose(page, button, files):
    with page.expect_file_chooser() as dialogue:
        page.get_by_role("button", name=button).click()
    dialogue.value.set_files(files)


def file(name, contents):
    return {"name": name, "mimeType": "image/jpeg", "buffer": contents}


def drop(page, *paths):
    """As from a file manager, which is the only way to drop a folder."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ["dragEnter", "dragOver", "drop"]:
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 300, "data": data})


def paste(page, contents):
    script = """bytes => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], "pasted.jpg"));
        document.body.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
    }"""
    page.evaluate(script, list(contents))
