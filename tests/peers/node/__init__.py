"""node-opcua, an implementation that we did not write. Install it with `npm install` in this folder."""

import json
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import lacking, program

FOLDER = Path(__file__).parent
INSTALL = "npm install --no-package-lock --prefix tests/peers/node"


def installed():
    return (FOLDER / "node_modules" / "node-opcua").is_dir()


def require():
    program("node")
    if not installed():
        lacking(f"node-opcua is not installed; run: {INSTALL}")


@contextmanager
def running(script, **options):
    """Yields the process, whose `lines` grows with its output. The script also ends if its parent dies."""
    command = ["node", str(FOLDER / script), json.dumps(options, default=str)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.lines = []
        reader = threading.Thread(target=lambda: [process.lines.append(line.strip()) for line in process.stdout])
        reader.start()
        try:
            yield process
        finally:
            process.kill()
            reader.join()


def is_ready(server):
    assert server.poll() is None, "\n".join(server.lines)
    return "ready" in server.lines


def said(client):
    return [json.loads(line) for line in list(client.lines) if line.startswith('{"')]
