import compileall
import os
import re
import shutil
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from streetshift.runtime.hashing import PACKAGE
from streetshift.runtime.process import show_messages

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# These take longest, and so go first: a slow file that starts last leaves the other cores idle.
SLOW = (
    "tests/faults/test_transfer_runs.py",
    "tests/test_docs.py",
    "tests/sharing/",
    "tests/faults/test_lifelong_runs.py",
    "tests/test_install.py",
    "tests/project/",
    "tests/report/test_demo_report.py",
    "tests/runtime/test_cluster.py",
    "tests/test_pipeline.py",
)


def pytest_configure(config):
    # xdist would start with the files that have the most tests, which are the quickest.
    config.option.loadscopereorder = False
    # Hundreds of processes import the package, and under PYTHONDONTWRITEBYTECODE each would compile it.
    compileall.compile_dir(PACKAGE, quiet=2)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(name) for name in SLOW])


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    """No test sees the user's git or DVC settings, cluster, caches, shell or terminal."""
    home = tmp_path_factory.mktemp("home")
    (home / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.org\n")
    ours = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        # DVC runs stages with this. Its default, sh, may report its own end in place of the stage's.
        "SHELL": shutil.which("bash"),
        "GIT_CONFIG_GLOBAL": home / "gitconfig",
        "GIT_CONFIG_NOSYSTEM": 1,
        **{f"DVC_{name}_DIR": home / "dvc" for name in ("GLOBAL_CONFIG", "SYSTEM_CONFIG", "SITE_CACHE")},
        "STREETSHIFT_CACHE": home / "tokens",
        "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("DVC_", "GIT_", "STREETSHIFT_", "FORCE_COLOR", "TTY_", "COLUMNS")):
                patch.delenv(name)
        for name, value in ours.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party data in ../shared/data is absent")
    return SHARED_DATA


@dataclass
class FileServer:
    """Serves `root` at `url`, with range requests."""

    root: Path
    url: str = ""
    # The path and byte count of each body sent.
    sent: list = field(default_factory=list)
    # After this many more bytes, connections break.
    bytes_until_failure: float = float("inf")


def _handler(server):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.start()

        def do_GET(self):
            body = self.start()
            body = body[: int(min(len(body), server.bytes_until_failure))]
            server.bytes_until_failure -= len(body)
            server.sent.append((unquote(self.path), len(body)))
            self.wfile.write(body)

        def start(self):
            path = server.root / unquote(self.path).lstrip("/")
            if not path.is_file():
                self.send_error(404)
                return b""
            body = whole = path.read_bytes()
            version = f'"{hash(whole):x}"'
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            if wanted and self.headers["If-Range"] in (None, version):
                first = int(wanted[1])
                body = whole[first : int(wanted[2] or len(whole)) + 1]
                self.send_response(206)
                self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
            else:
                self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", version)
            self.end_headers()
            return body

        def log_message(self, *_):
            pass

    return Handler


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """A loopback server, which also stands in for Hugging Face."""
    files = FileServer(tmp_path / "served")
    files.root.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), _handler(files)) as http:
        files.url = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", files.url)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield files
        http.shutdown()


@pytest.fixture(autouse=True)
def _messages_as_in_a_command():
    show_messages()
