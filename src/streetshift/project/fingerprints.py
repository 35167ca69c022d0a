"""What stands for the code in dvc.yaml, so that DVC reruns a stage when the code that it uses changes.

DVC does not follow imports, slows with every dependency, and would put site-packages' path in dvc.lock. So
each stage depends on one file, its fingerprint, which lists the hashes of the modules that it imports. A
first stage writes these whenever `${code}` changes (the source in a checkout, and INSTALLED in a project),
or one of the project's own methods.
"""

from pathlib import Path

from streetshift.errors import UserError
from streetshift.lifelong.methods import REGISTRY as LIFELONG
from streetshift.runtime.files import atomic, remove_drafts, write_bytes
from streetshift.runtime.hashing import (
    PACKAGE,
    is_unchanged,
    package_hash,
)
from streetshift.runtime.methods import MethodCode, listing_with, own_sources
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer.methods import REGISTRY as TRANSFER

INSTALLED = Path(".streetshift/installed")
FINGERPRINTS = Path(".streetshift/code")
_RUN_ONE_METHOD = {"transfer_fit": TRANSFER, "transfer_continuation": TRANSFER, "lifelong_fit": LIFELONG}


def record_installed(root: Path) -> None:
    write_bytes(root / INSTALLED, package_hash().encode())


def is_same_code(code: Path) -> bool:
    if code == INSTALLED:
        return code.is_file() and code.read_text() == package_hash()
    # A queued experiment runs in a copy of the checkout, and so beside a copy of the source.
    return code.resolve() == PACKAGE or package_hash(code) == package_hash()


def require_same_code(code: Path) -> None:
    if is_same_code(code):
        return
    if code == INSTALLED:
        raise UserError("This project was made by other streetshift code. Run `streetshift upgrade`.")
    raise UserError(f"The installed streetshift is not the one in {code}. Run `pip install -e .`.")


def write_fingerprints() -> None:
    remove_drafts(FINGERPRINTS)
    with atomic(FINGERPRINTS) as draft:
        draft.mkdir()
        for name, (module, methods) in _entry_points().items():
            (draft / name).write_bytes(listing_with(methods, module).encode())


def is_current(fingerprint: Path) -> bool:
    own = own_sources([*TRANSFER.own(), *LIFELONG.own()])
    return is_unchanged(fingerprint.read_text(encoding="utf-8"), own)


def _entry_points() -> dict[str, tuple[str, list[MethodCode]]]:
    """By fingerprint, the stage's module, and the methods that it finds by name."""
    settings = TransferSettings.load()
    chosen = {
        "transfer_spatial": map(TRANSFER.find, settings.further_methods),
        "transfer_sensitivity": map(TRANSFER.find, ("constant", "direct", *settings.sensitivities.methods)),
    }
    entries = {}
    for path in PACKAGE.glob("*/stages/[!_.]*.py"):
        study = path.parents[1].name
        name, module = f"{study}_{path.stem}", f"streetshift.{study}.stages.{path.stem}"
        if registry := _RUN_ONE_METHOD.get(name):
            for method in (*map(registry.find, registry.ours), *registry.own()):
                entries[f"{name}-{method.name}"] = module, [method]
        else:
            entries[name] = module, list(chosen.get(name, ()))
    return entries
