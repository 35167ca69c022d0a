"""examples/tour.py, on small models in place of the demo's."""

import runpy
from pathlib import Path

import matplotlib

from streetshift.runtime.environment import TEMPLATE


def test_the_tour_runs(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(matplotlib.rcParams, "backend", "agg")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    Path("models/lifelong").mkdir(parents=True)
    Path("models/lifelong/best").symlink_to(TEMPLATE / "tests/stored/version-1/analytic")
    for folder in ("data", "models/transfer"):
        Path(folder).symlink_to(trained / folder)

    made = runpy.run_path(str(TEMPLATE / "examples/tour.py"))
    assert "On 50 local labels" in made["local"].calibration.summary
    assert made["hexagons"]["images"].sum() == len(made["pool"])
    assert made["rated"]["safe"].corr(made["rated"]["upkeep"]) > 0.8
    assert made["taught"].cities == [*made["eye"].cities, "Synthetic Town"]
