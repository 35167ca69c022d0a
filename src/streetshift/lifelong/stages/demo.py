"""Stage: draw the synthetic street scenes and their votes."""

from streetshift.datasets.demo.scenes import write_survey
from streetshift.lifelong.paths import DEMO
from streetshift.runtime.files import atomic
from streetshift.settings.photos import PhotoSettings


def run() -> None:
    with atomic(DEMO) as draft:
        write_survey(draft, PhotoSettings.load().demo)
