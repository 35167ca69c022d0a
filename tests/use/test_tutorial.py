import re
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import pandas as pd

from streetshift.project.files import TEMPLATE


def test_the_tutorial_goes_from_init_to_a_map(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    script = "".join(re.findall(r"```sh\n(.*?)```", (TEMPLATE / "docs/tutorial.md").read_text(), re.DOTALL))
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "sampling noise" in done.stdout and "held out by area" in done.stdout

    cells, city = (
        gpd.read_file(tmp_path / "tutorial/map/map.gpkg"),
        pd.read_csv(tmp_path / "tutorial/city.csv"),
    )
    assert cells["images"].sum() == len(city)
    assert abs((cells["mean"] * cells["images"]).sum() / len(city) - city["green_view"].mean()) < 0.02
    assert "(synthetic)" in (tmp_path / "tutorial/map/map.html").read_text()
