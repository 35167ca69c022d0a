"""Timing ours beside a baseline. Each side runs in a process of its own, so that its memory is its own."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import Any

import cloudpickle
import psutil
from joblib.externals.loky import get_reusable_executor

PRECISIONS = ["bfloat16", "float32"]

_SECONDS_BETWEEN_SAMPLES = 0.1


@dataclass
class Measured:
    seconds: float = 0.0
    # Summed over the processes, less mapped files: the system takes those pages back when it needs them.
    peak_bytes: int = 0
    answer: Any = None

    def __str__(self) -> str:
        time_taken = f"{self.seconds * 1000:.3g} ms" if self.seconds < 1 else f"{self.seconds:.4g} s"
        return f"{time_taken}, {self.peak_bytes / 1e6:,.0f} MB"


def measure(work: Callable[..., tuple[float, Any]], *arguments: object) -> Measured:
    """`work` is a module-level function. It times itself, set-up aside, and returns (seconds, answer)."""
    with _watched() as measured, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        measured.seconds, measured.answer = process.submit(_run, work, *arguments).result()
    return measured


def _run(work: Callable[..., tuple[float, Any]], *arguments: object) -> tuple[float, Any]:
    # The job runner's workers cannot import a script.
    cloudpickle.register_pickle_by_value(sys.modules[work.__module__])
    try:
        return work(*arguments)
    finally:
        # They would otherwise idle for minutes, and this process would wait for them.
        if children := multiprocessing.active_children():
            get_reusable_executor(len(children), reuse=True).shutdown()


def measure_command(
    command: Sequence[str | Path], folder: Path | None = None, env: Mapping[str, str] | None = None
) -> Measured:
    """A whole command, start-up included. The answer is what it printed."""
    with _watched() as measured:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
        measured.seconds, measured.answer = time.perf_counter() - start, done.stdout
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return measured


def compare(work: str, ours: Measured, baseline: Measured, agreement: str, *, agrees: bool) -> None:
    """Print the ratio. A quicker wrong answer is no result, so disagreement ends the case."""
    ratio = baseline.seconds / ours.seconds
    print(f"{work}\n    {ratio:.1f}x   ours {ours}   baseline {baseline}   {agreement}", flush=True)
    if not agrees:
        raise SystemExit(f"{work}: the answers differ.")


def state(work: str, ours: Measured, remark: str = "") -> None:
    """Print a figure that has no baseline."""
    print(f"{work}\n    {ours}   {remark}", flush=True)


@contextmanager
def _watched() -> Iterator[Measured]:
    measured, finished = Measured(), Event()

    def sample() -> None:
        while not finished.wait(_SECONDS_BETWEEN_SAMPLES):
            total = 0
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    memory = child.memory_info()
                    total += memory.rss - getattr(memory, "shared", 0)
            measured.peak_bytes = max(measured.peak_bytes, total)

    sampler = Thread(target=sample)
    sampler.start()
    try:
        yield measured
    finally:
        finished.set()
        sampler.join()
