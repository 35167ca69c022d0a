"""Writes that fail or collide, and files that were damaged afterwards."""

import json
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from streetshift.cli.failures import plain_failures
from streetshift.errors import UserError
from streetshift.runtime.files import atomic, read_json, read_parquet, write_csv, write_json, write_parquet
from streetshift.runtime.store import load_model, save_model
from streetshift.tables.polygons import write_features

TABLE = pd.DataFrame(np.random.default_rng(0).random((2000, 2)), columns=["lat", "lon"])
PLACES = gpd.GeoDataFrame(TABLE, geometry=gpd.points_from_xy(TABLE["lon"], TABLE["lat"]), crs=4326)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path.as_posix(): path.is_dir() or path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def room_for(size):
    """A write past this size fails in the system call, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def drafted(write):
    def write_atomically(path):
        with atomic(path) as draft:
            write(str(draft))

    return write_atomically


WRITERS = {
    "table.json": lambda path: write_json(path, TABLE.to_dict()),
    "table.csv": lambda path: write_csv(path, TABLE),
    "pyarrow.parquet": lambda path: write_parquet(path, TABLE),
    "model": lambda path: save_model(path, "toy", {}, {"matrix": TABLE.to_numpy()}),
    "duckdb.parquet": drafted(lambda draft: duckdb.connect().from_df(TABLE).write_parquet(draft)),
    "tokens.safetensors": drafted(lambda draft: save_file({"lat": np.array(TABLE["lat"])}, draft)),
    "gdal.gpkg": lambda path: write_features(path, PLACES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_one_line_that_names_the_output_and_keeps_the_old_one(name):
    WRITERS[name](Path(name))
    old = contents()
    with pytest.raises(SystemExit) as stopped, plain_failures(), room_for(10_000):
        WRITERS[name](Path(name))
    assert stopped.value.code.startswith(f"Error: {name} was not written (")
    assert "\n" not in stopped.value.code
    assert contents() == old


@pytest.mark.parametrize("name", ["places.geojson", "places.gpkg"])
def test_a_disk_that_fills_as_gdal_closes_its_file_is_noticed(name):
    write_features(Path(name), PLACES)
    old = contents()
    with pytest.raises(OSError, match="too large"), room_for(len(old[name]) - 1):
        write_features(Path(name), PLACES)
    assert contents() == old
    assert len(gpd.read_file(name)) == len(PLACES)


def test_a_bug_keeps_its_traceback_and_leaves_the_old_output():
    Path("out").write_text("old")
    with pytest.raises(ZeroDivisionError), plain_failures(), atomic(Path("out")) as draft:
        draft.write_text("half")
        print(1 / 0)
    assert contents() == {"out": b"old"}


def test_ctrl_c_in_a_query_has_no_traceback():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit) as stopped, plain_failures(), duckdb.connect() as database:
            # However late this fires, the query is still running.
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            database.execute("set threads = 1; select sum(hash(range)) from range(1e15::bigint)")
    finally:
        signal.signal(signal.SIGINT, usual)
    assert stopped.value.code == 130


def write_folder(text):
    with atomic(Path("out")) as draft:
        draft.mkdir()
        (draft / "a").write_text(text), (draft / "b").write_text(text)


def test_ctrl_c_between_the_old_folder_and_the_new_brings_the_old_one_back(monkeypatch):
    write_folder("old")
    old, rename = contents(), Path.rename

    def interrupted(source, target):
        if source.name == "out" and target == Path("out"):
            assert not target.exists()
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_folder("new")
    assert contents() == old


def test_of_many_writers_of_one_folder_none_fails_and_one_wins_whole():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(write_folder, map(str, range(400))))
    finally:
        sys.setswitchinterval(interval)
    assert set(contents()) == {"out", "out/a", "out/b"}
    assert Path("out/a").read_text() == Path("out/b").read_text()


def test_a_file_never_replaces_a_folder():
    write_folder("mine")
    with pytest.raises(IsADirectoryError):
        write_json(Path("out"), {})
    assert Path("out/a").read_text() == "mine"


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-20],
    "zeroed": lambda content: bytes(len(content)),
    "a bit flipped": flip_a_bit,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_named(damage):
    path = Path("predictions.parquet")
    write_parquet(path, TABLE[["lat"]])
    pd.testing.assert_frame_equal(read_parquet(path), TABLE[["lat"]])
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(UserError, match=r"^predictions\.parquet is damaged.*\)$"):
        read_parquet(path)


@pytest.mark.parametrize("read", [read_json, read_parquet])
def test_a_missing_file_says_how_to_get_it(read):
    with pytest.raises(UserError, match=r"absent is missing\. Run `dvc repro` or `dvc pull`"):
        read(Path("absent"))


@pytest.fixture
def model():
    description = {"name": "São Paulo", "scales": {2: 0.1, 1: (1e-7, 3)}}
    save_model(Path("model"), "toy", description, {"matrix": np.arange(60.0).reshape(20, 3).T})
    return Path("model")


def test_a_model_comes_back_whatever_became_of_its_white_space(model):
    (model / "model.json").write_text(
        json.dumps(read_json(model / "model.json"), indent="\t"), newline="\r\n"
    )
    description, arrays = load_model(model, "toy")
    assert description == {"name": "São Paulo", "scales": {"2": 0.1, "1": [1e-7, 3]}}
    np.testing.assert_array_equal(arrays["matrix"], np.arange(60.0).reshape(20, 3).T)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_refused(model, name, damage):
    (model / name).write_bytes(DAMAGE[damage]((model / name).read_bytes()))
    with pytest.raises(UserError, match=r"^model is damaged"):
        load_model(model, "toy")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.1", "0.7", "its description does not match"),
        ('"description"', '"descriptio"', "its description does not match"),
        ('"format_version": 1', '"format_version": "1"', "no format version"),
        ('"format_version": 1', '"format_version": 2', "newer streetshift"),
        ('"toy"', '"other"', "kind other, not toy"),
    ],
)
def test_a_model_json_that_is_valid_but_wrong_is_refused(model, old, new, message):
    (model / "model.json").write_bytes(
        (model / "model.json").read_bytes().replace(old.encode(), new.encode())
    )
    with pytest.raises(UserError, match=message):
        load_model(model, "toy")
