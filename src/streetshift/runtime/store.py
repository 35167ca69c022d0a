"""Saved models: a folder of model.json and weights.safetensors. No pickle is written or loaded."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from streetshift.errors import UserError
from streetshift.runtime.files import atomic, read_json, write_json

FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]


def save_model(folder: Path, kind: str, description: Mapping[str, Any], arrays: Arrays) -> None:
    # safetensors writes the buffer as it lies in memory, so a transposed view must be copied first.
    weights = save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "description": description,
    }
    with atomic(folder) as draft:
        write_json(draft / "model.json", header)
        (draft / "weights.safetensors").write_bytes(weights)


def load_model(folder: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    if not all((folder / name).is_file() for name in ("model.json", "weights.safetensors")):
        raise UserError(f"{folder} is not a saved model: it needs model.json and weights.safetensors.")
    header = read_json(folder / "model.json")
    if header.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{folder} was saved by a newer streetshift. Upgrade to open it.")
    if header.get("kind") != kind:
        raise UserError(f"{folder} holds a model of the kind {header.get('kind')}, not {kind}.")
    weights = (folder / "weights.safetensors").read_bytes()
    if hashlib.sha256(weights).hexdigest() != header.get("weights_sha256"):
        raise UserError(f"{folder} is damaged: its weights do not match their recorded hash.")
    return header["description"], load(weights)
