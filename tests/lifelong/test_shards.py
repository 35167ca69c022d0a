"""Embedding and fits, divided with --shard and then gathered."""

import shutil
from pathlib import Path

from lifelong.toys import small_params, write_project

from streetshift.lifelong import stream
from streetshift.lifelong.stages import embed, fit
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.runtime.shards import as_shard
from streetshift.vision import embedding

OUTPUTS = [Path("data/tokens"), Path("data/predictions"), Path("models")]


def outputs():
    return {path: file_sha256(path) for path in files_under(OUTPUTS)}


def test_shards_write_no_output_and_gather_to_an_unsharded_runs(drawn, backbones, workspace, monkeypatch):
    write_project(drawn, small_params(backbones, {"seeds": 3, "training.epochs": 1}))
    monkeypatch.setenv("STREETSHIFT_CACHE", str(workspace / "first cache"))
    embed.run()
    fit.run("finetune")
    unsharded = outputs()
    for folder in (*OUTPUTS, WORK):
        shutil.rmtree(folder)
    monkeypatch.setenv("STREETSHIFT_CACHE", str(workspace / "second cache"))

    stages = {embed.run: (embedding.Embedder, "frame"), lambda: fit.run("finetune"): (stream, "absorb")}
    for stage, real_work in stages.items():
        before = outputs()
        for shard in (1, 0):
            with as_shard(shard, 2):
                stage()
        assert outputs() == before
        with monkeypatch.context() as patch:
            patch.delattr(*real_work)
            stage()
    assert outputs() == unsharded
