"""Stage: draw the synthetic street scenes and their votes."""

from streetshift.lifelong.data.layout import DEMO
from streetshift.runtime.files import atomic
from streetshift.settings.photos import PhotoSettings
from streetshift.sources.demo.scenes_survey import write_survey


def run() -> None:
    with atomic(DEMO) as draft:
        write_survey(draft, PhotoSettings.load().demo)
