"""The real commands, in processes of their own, apart from the user's settings and from the network."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from projects import tiny_backbone

from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.hashing import file_sha256, files_under

WATCHER = Path(__file__).parent / "watcher"
BACKBONE = "tiny/backbone"
# Only a hang takes this long, however busy the machine is.
PATIENCE_SECONDS = 900


class Terminal:
    """One person's shell. Their caches are in `home`."""

    def __init__(self, home):
        self.home, self.watched = home, home / "watched"
        self.watched.mkdir(parents=True)
        foreign = re.compile(r"^(AWS|HF)_|_PROXY$", re.IGNORECASE)
        self.environment = {name: value for name, value in os.environ.items() if not foreign.search(name)}
        self.environment |= {
            "PYTHONPATH": os.pathsep.join([str(WATCHER), *filter(None, [os.environ.get("PYTHONPATH")])]),
            "WATCH_FOLDER": str(self.watched),
            "STREETSHIFT_CACHE": str(home / "tokens"),
            "HF_HUB_CACHE": str(home / "hub"),
            "DVC_SITE_CACHE_DIR": str(home / "dvc"),
        }

    def download_backbone(self):
        """Leave `BACKBONE` as its first download would."""
        repository = self.home / "hub" / f"models--{BACKBONE.replace('/', '--')}"
        tiny_backbone(repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)

    @contextmanager
    def start(self, script, folder, **variables):
        """A job in a process group of its own, none of which outlives the block."""
        with tempfile.NamedTemporaryFile(dir=self.home) as log:
            process = subprocess.Popen(
                ["bash", "-ec", script],
                cwd=folder,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
                # A test run that is itself a background job would pass on its deafness to Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            job = Job(process, Path(log.name), self.watched / "paused")
            try:
                yield job
            finally:
                with suppress(ProcessLookupError):
                    job.send(signal.SIGKILL)
                process.wait()

    def run(self, script, folder, *, fails=False):
        """What it printed."""
        with self.start(script, folder) as job:
            return job.finish(fails=fails)

    @contextmanager
    def paused(self, script, folder, before, after=0, processes=1):
        """A job, held as it is about to put in place an output that matches `before`, having put `after`.

        Whatever is left of it when the block ends is killed.
        """
        with self.start(script, folder, WATCH_PAUSE_BEFORE=before, WATCH_PAUSE_AFTER=str(after)) as job:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while len(self.recorded("paused")) < processes:
                assert job.process.poll() is None and time.monotonic() < deadline, job.log.read_text()
                time.sleep(0.02)
            yield job
        job.pause.unlink(missing_ok=True)

    def recorded(self, name):
        """The `processes` that were watched, or their `contacts` with the network."""
        path = self.watched / name
        return path.read_text().splitlines() if path.exists() else []


class Job:
    def __init__(self, process, log, pause):
        self.process, self.log, self.pause = process, log, pause

    def send(self, number):
        """To every process, as a terminal sends Ctrl-C."""
        os.killpg(self.process.pid, number)

    def resume(self):
        self.pause.unlink()

    def finish(self, *, fails=False):
        status, printed = self.process.wait(PATIENCE_SECONDS), self.log.read_text()
        assert bool(status) == fails and "Traceback" not in printed, printed
        return printed


def set_options(settings):
    return shlex.join(f"--set={key}={value}" for key, value in settings.items())


def stages_run(printed):
    return re.findall(r"^Running stage '(.*)'", printed, re.MULTILINE)


def documented_commands(page):
    """The shell commands under each heading of a page in docs/."""
    sections = re.split(r"^## (.*)\n", (TEMPLATE / "docs" / page).read_text(), flags=re.MULTILINE)[1:]
    return {
        heading: "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
        for heading, text in zip(sections[::2], sections[1::2], strict=True)
    }


def finished_units(folder, pattern):
    """A file that was made again has another inode or time, even with the same bytes."""
    files = (path for path in files_under([folder]) if path.match(pattern))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def outputs(project):
    """The hash of every result, hidden litter included."""
    files = (path for name in ("data", "models", "metrics") for path in (project / name).rglob("*"))
    return {
        path.relative_to(project).as_posix(): file_sha256(path)
        for path in files
        if path.is_file() and path.name != ".gitignore"
    }
