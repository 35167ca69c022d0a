import json

import numpy as np
import pandas as pd
import pytest
import torch

from streetshift.errors import UserError
from streetshift.features.preprocessing import fit_preprocessing, transform
from streetshift.runtime import hashing
from streetshift.runtime.device import pick_device, pick_dtype
from streetshift.runtime.files import atomic, write_csv
from streetshift.runtime.store import load_model, save_model


def test_a_failed_write_leaves_the_old_output_and_no_litter(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "out") as draft:
        draft.write_text("half")
        print(1 / 0)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_text_cannot_run_as_a_formula_and_negative_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=a": pd.Categorical(["=1+1", "Lima"]), "b": [-1.5, 2]}))
    assert (tmp_path / "t.csv").read_text() == "'=a,b\n'=1+1,-1.5\nLima,2\n"


def test_a_model_comes_back_whole_or_not_at_all(tmp_path):
    folder, matrix = tmp_path / "model", np.arange(6.0).reshape(2, 3).T
    save_model(folder, "toy", {"name": "São Paulo"}, {"matrix": matrix})
    description, arrays = load_model(folder, "toy")
    assert description == {"name": "São Paulo"}
    np.testing.assert_array_equal(arrays["matrix"], matrix)
    with pytest.raises(UserError, match="kind toy, not other"):
        load_model(folder, "other")
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    with pytest.raises(UserError, match="damaged"):
        load_model(folder, "toy")
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="newer"):
        load_model(folder, "toy")


def test_a_code_digest_follows_imports_and_ignores_comments_and_other_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "PACKAGE", tmp_path)
    (tmp_path / "a.py").write_text("from streetshift import b")

    def digest(b, c):
        (tmp_path / "b.py").write_text(b), (tmp_path / "c.py").write_text(c)
        return hashing.code_digest.__wrapped__("streetshift.a")

    assert digest("x = 1", "") == digest("x = 1  # why", "y = 2") != digest("x = 2", "")


@pytest.mark.parametrize(
    ("capabilities", "dtype"), [({"avx2": True}, torch.float32), ({"amx_bf16": True}, torch.bfloat16)]
)
def test_reduced_precision_needs_the_hardware(monkeypatch, capabilities, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert pick_dtype(torch.device("cpu"), "auto") == dtype


def test_an_absent_gpu_is_named():
    with pytest.raises(UserError, match=r"compute\.device is cuda:99"):
        pick_device("cuda:99")


def test_preprocessing_takes_logs_then_imputes_then_scales():
    train = pd.DataFrame({"count": np.expm1([0, 2, np.nan, 4, 2]), "flat": 3.0, "empty": np.nan})
    fitted = fit_preprocessing(train, counts=["count"])
    new = pd.DataFrame({"count": [np.nan, np.expm1(4)], "flat": [3, 5], "empty": [np.nan, 1]})
    np.testing.assert_allclose(
        transform(new, list(new), fitted), [[0, 0, 0], [2 / 1.6**0.5, 2, 1]], atol=1e-6
    )
