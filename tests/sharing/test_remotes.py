"""The remotes of docs/sharing.md, on a tiny project with all three studies, with the network watched."""

import base64
import re
import shlex
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing

import every_stage
import pandas as pd
import pyarrow.parquet as pq
import pytest
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session
from commands import BACKBONE, Terminal, documented_commands, outputs, set_options
from moto.server import ThreadedMotoServer
from projects import TINY_INCOME, TINY_LIFELONG, TINY_TRANSFER

from streetshift.runtime.hashing import PACKAGE, files_under

DOCUMENTED = documented_commands("sharing.md")
SETTINGS = TINY_TRANSFER | TINY_LIFELONG | TINY_INCOME
SETTINGS |= {"transfer.methods": ["direct"], "lifelong.backbone.name": BACKBONE}
VOTER = b"synthetic-voter-"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("sharing")


@pytest.fixture(scope="module")
def author(root):
    terminal = Terminal(root / "author")
    terminal.download_backbone()
    return terminal


@pytest.fixture(scope="module")
def study(root, author):
    author.run(f"streetshift init my-study {set_options(SETTINGS)}", root)
    author.run(f"python {shlex.quote(every_stage.__file__)}", root / "my-study")
    author.run(DOCUMENTED["Push to a folder"], root / "my-study")
    return root / "my-study"


@pytest.fixture(autouse=True)
def nothing_contacts_the_network(author):
    yield
    assert author.recorded("contacts") == []


def clone(study, terminal, folder):
    """A colleague's copy, made as the page says."""
    (folder / "my-study").symlink_to(study)
    (folder / "storage").symlink_to(study.parent / "storage")
    printed = terminal.run(DOCUMENTED["Clone"], folder)
    assert "pipelines are up to date" in printed and "Running stage" not in printed
    assert terminal.run("git status --short", folder / "my-copy") == ""
    assert terminal.recorded("contacts") == []
    return folder / "my-copy"


def test_a_clone_has_nothing_to_do_and_its_models_predict_and_score_identically(study, author, tmp_path):
    colleague = Terminal(tmp_path / "colleague")
    colleague.download_backbone()
    copy = clone(study, colleague, tmp_path)
    assert outputs(copy) == outputs(study)

    (tmp_path / "photos").mkdir()
    for photo in sorted(study.glob("data/demo/lifelong/images/*"))[:3]:
        shutil.copy(photo, tmp_path / "photos")
    predict = (
        "streetshift predict data/prepared/transfer/primary.parquet --model models/transfer/green_view/best"
    )
    score = f"streetshift score {tmp_path}/photos --model models/lifelong/best"
    for terminal, project in ((author, study), (colleague, copy)):
        terminal.run(f"{predict} --out {terminal.home}/predicted.parquet", project)
        terminal.run(f"{score} --out {terminal.home}/scored.parquet", project)
    for name, outcome in (("predicted.parquet", "green_view"), ("scored.parquet", "safe")):
        ours, theirs = (pd.read_parquet(terminal.home / name) for terminal in (author, colleague))
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
        assert ours[outcome].notna().all()
        assert not any(str(tmp_path.parent).encode() in text for text in texts(author.home / name))
    assert colleague.recorded("contacts") == []


@pytest.fixture
def s3(tmp_path):
    """The variables for a loopback server with one bucket. With them, boto looks nowhere else."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    place = f"127.0.0.1:{server.get_host_and_port()[1]}"
    assert URLLib3Session().send(AWSRequest("PUT", f"http://{place}/my-bucket").prepare()).status_code == 200
    (tmp_path / "empty").touch()
    yield {
        "S3_ENDPOINT": f"http://{place}",
        "WATCH_ALLOW": place,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "empty"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "empty"),
    }
    server.stop()


def test_a_clone_pulls_the_same_bytes_from_s3(study, s3, tmp_path):
    own_copy = shutil.copytree(study, tmp_path / "author/my-study")
    terminal = Terminal(tmp_path / "home")
    terminal.environment |= s3
    terminal.run(DOCUMENTED["Push to S3"], own_copy)
    # There is no folder remote beside this copy, so every file came from the server.
    assert outputs(clone(own_copy, terminal, tmp_path)) == outputs(study)


def texts(path):
    """A file's bytes, and whatever it holds compressed or encoded."""
    content = path.read_bytes()
    yield content
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        yield repr([table.schema.metadata, table.to_pydict()]).encode()
    elif path.suffix == ".gpkg":
        with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
            yield "".join(database.iterdump()).encode()
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    elif path.suffix == ".html":
        yield from map(base64.b64decode, re.findall(rb";base64,([\w+/=]+)", content))


def holding(text, files):
    return [path for path in files if any(text in found for found in texts(path))]


def test_no_artefact_holds_an_absolute_path_or_a_voter_id(root, study, author, tmp_path):
    source = study / "data/demo/lifelong"
    author.run(f"streetshift export --data --out {root}/results.zip", study)
    author.run(f"streetshift init snapshot --study lifelong --data {source}", root)
    names = [*outputs(study), *author.run("git ls-files", study).splitlines()]
    files = {*(study / name for name in names), root / "results.zip", *files_under([root / "snapshot"])}
    assert {".parquet", ".gpkg", ".safetensors", ".html", ".png", ".lock"} <= {path.suffix for path in files}

    for place in (root, PACKAGE, sys.prefix):
        assert holding(str(place).encode(), files) == []
    # The generated source stands for the user's own files, and so has voters.
    with_voters = holding(VOTER, files)
    assert with_voters and all(path.is_relative_to(source) for path in with_voters)

    planted = tmp_path / "planted.parquet"
    pd.DataFrame({"note": [VOTER.decode() * 9]}).to_parquet(
        planted, compression="gzip", write_statistics=False
    )
    assert VOTER not in planted.read_bytes() and holding(VOTER, [planted])


def test_the_watcher_sees_the_commands_and_catches_a_planted_contact(study, author, file_server, tmp_path):
    watched = "\n".join(author.recorded("processes"))
    assert all(command in watched for command in ("streetshift init", "every_stage", "dvc repro", "dvc push"))

    terminal, port = Terminal(tmp_path / "home"), file_server.url.rpartition(":")[2]
    calls = (f"socket().connect(('127.0.0.1', {port}))", f"getaddrinfo('127.0.0.1', {port})")
    for call in calls:
        terminal.run(f'python -c "import socket; socket.{call}" 2> /dev/null', tmp_path, fails=True)
    assert terminal.recorded("contacts") == [
        f"socket.{event} 127.0.0.1:{port}" for event in ("connect", "getaddrinfo")
    ]
