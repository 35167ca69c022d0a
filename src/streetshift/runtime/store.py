"""Saved models: a folder of model.json and weights.safetensors. No pickle is written or loaded."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from streetshift.errors import UserError
from streetshift.runtime.files import atomic, write_json

FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]


def save_model(folder: Path, kind: str, description: Mapping[str, Any], arrays: Arrays) -> None:
    # safetensors writes the buffer as it lies in memory, so a transposed view must be copied first.
    weights = save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "description_sha256": _json_sha256(description),
        "description": description,
    }
    with atomic(folder) as draft:
        write_json(draft / "model.json", header)
        (draft / "weights.safetensors").write_bytes(weights)


def load_model(folder: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    try:
        header = json.loads((folder / "model.json").read_bytes())
        weights = (folder / "weights.safetensors").read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UserError(
            f"{folder} is not a saved model: it needs model.json and weights.safetensors."
        ) from error
    except ValueError as error:
        raise _damaged(folder, "model.json is not valid JSON") from error
    if not isinstance(header, dict) or not isinstance(version := header.get("format_version"), int):
        raise _damaged(folder, "model.json has no format version")
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} was saved by a newer streetshift. Upgrade to open it.")
    if header.get("kind") != kind:
        raise UserError(f"{folder} holds a model of the kind {header.get('kind')}, not {kind}.")
    # The description holds the scaling of inputs and outputs: one wrong digit there changes every result.
    if _json_sha256(header.get("description")) != header.get("description_sha256"):
        raise _damaged(folder, "its description does not match its recorded hash")
    if hashlib.sha256(weights).hexdigest() != header.get("weights_sha256"):
        raise _damaged(folder, "its weights do not match their recorded hash")
    return header["description"], load(weights)


def _json_sha256(value: object) -> str:
    """The same before saving as after loading, whatever git or an editor did to the white space."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _damaged(folder: Path, cause: str) -> UserError:
    return UserError(f"{folder} is damaged: {cause}. Copy it again, or run `dvc repro` in its project.")
