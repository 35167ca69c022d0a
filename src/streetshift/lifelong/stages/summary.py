"""Stage: publish the headline figures. It always exists, so that others can depend on it."""

from pathlib import Path

from streetshift.lifelong.paths import HEADLINE
from streetshift.runtime.files import read_json, write_json
from streetshift.settings.base import Studies


def run() -> None:
    write_json(Path("metrics/lifelong.json"), read_json(HEADLINE) if Studies.load().lifelong else {})
