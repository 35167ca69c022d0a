from pathlib import Path

import pytest
from lifelong_data.support import read, write_photo
from typer.testing import CliRunner

from streetshift.cli import lifelong
from streetshift.datasets.specs import METADATA, SCORES
from streetshift.errors import UserError


@pytest.fixture
def hub(file_server):
    """SPECS with two photos and no vote file."""
    root = file_server.root / "datasets/matiasqr/specs/resolve/main"
    write_photo(root / "svi/San Francisco/u1.jpeg")
    write_photo(root / "svi/Abuja/u2.jpeg")
    (root / METADATA).write_text(",uuid,city,Image number\n0,u1,San Francisco,1\n1,u2,Abuja,2\n")
    (root / SCORES).parent.mkdir(parents=True)
    (root / SCORES).write_text(",Image,Question,Score\n0,1,safe,6.5\n1,2,safe,3.5\n")
    return root


def fetch(*options):
    return CliRunner().invoke(lifelong.fetch, ["--out", "specs", *options], catch_exceptions=False).stdout


def test_a_broken_fetch_resumes_and_can_be_read(file_server, hub):
    file_server.bytes_until_failure = 1000
    with pytest.raises(UserError, match="again to resume"):
        fetch()
    file_server.bytes_until_failure = float("inf")
    file_server.sent.clear()
    assert "global_mapped_cleaned.csv" in fetch()

    assert all(path.endswith(".jpeg") for path, size in file_server.sent if size)
    images = read(Path("specs")).images
    assert images["safe"].tolist() == [6.5, 3.5]
    for path in map(Path, images["path"]):
        assert path.read_bytes() == (hub / path.relative_to("specs")).read_bytes()
    with pytest.raises(UserError, match="holds the revision main"):
        fetch("--revision", "v2")


def test_a_data_set_without_photos_is_an_error(hub):
    for photo in hub.rglob("*.jpeg"):
        photo.unlink()
    with pytest.raises(UserError, match="has no photos"):
        fetch()


def test_a_name_in_the_metadata_cannot_lead_out_of_the_folder(hub):
    (hub / METADATA).write_text("uuid,city,Image number\nu1,../..,1\n")
    with pytest.raises(UserError, match="cannot be part of a file name"):
        fetch()
