import numpy as np
import pandas as pd
import pytest
import torch

from streetshift.errors import UserError
from streetshift.runtime import hashing
from streetshift.runtime.device import pick_device, pick_dtype
from streetshift.runtime.files import write_csv
from streetshift.tables.preprocessing import fit_preprocessing, transform


def test_text_cannot_run_as_a_formula_and_negative_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=a": pd.Categorical(["=1+1", "Lima"]), "b": [-1.5, 2]}))
    assert (tmp_path / "t.csv").read_text() == "'=a,b\n'=1+1,-1.5\nLima,2\n"


def test_a_code_listing_follows_imports_and_ignores_other_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "PACKAGE", tmp_path)
    (tmp_path / "a.py").write_text("from streetshift import b")

    def digest(b, c):
        (tmp_path / "b.py").write_text(b), (tmp_path / "c.py").write_text(c)
        return hashing.code_listing([], {"mine": "import streetshift.a"})

    assert digest("x = 1", "") == digest("x = 1", "y = 2") != digest("x = 2", "")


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
