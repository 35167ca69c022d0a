"""What deploying adds to a fit's folder: the folder `trust`, and the card."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.runtime.files import write_bytes
from streetshift.runtime.store import Arrays, load_model, save_model
from streetshift.trust.applicability import Applicability
from streetshift.trust.card import Card


def save_trust(
    folder: Path, card: Card, applicability: Applicability, description: Mapping[str, Any], arrays: Arrays
) -> None:
    """`description` and `arrays` are whatever else that kind of model needs, such as its radii."""
    kind = f"{card.method.study} trust"
    save_model(folder / "trust", kind, description, applicability.to_arrays() | arrays)
    write_bytes(folder / "MODEL_CARD.md", card.markdown().encode())


def load_trust(folder: Path, study: str, fit: Sequence[str]) -> tuple[Applicability, dict[str, Any], Arrays]:
    """`fit` is how `streetshift deploy` would be told of the fit in `folder`."""
    if not (folder / "trust").is_dir():
        command = shlex.join(["streetshift", "deploy", study, *fit, "--out", "FOLDER"])
        raise UserError(f"{folder} is a study's fit, without intervals. In its project, run `{command}`.")
    description, arrays = load_model(folder / "trust", f"{study} trust")
    return Applicability.from_arrays(arrays), description, arrays
