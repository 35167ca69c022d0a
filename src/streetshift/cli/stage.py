"""What every stage command does before its own work."""

import gc
from importlib import import_module
from pathlib import Path


def check_project() -> None:
    from streetshift.project.fingerprints import require_same_code
    from streetshift.settings.base import read_params
    from streetshift.settings.whole import check_params

    params = read_params()
    check_params(params)
    require_same_code(Path(params["code"]))


def run_stage(study: str, stage: str, *arguments: str) -> None:
    """Call `streetshift.<study>.stages.<stage>.run`."""
    check_project()
    # Importing PyTorch makes many objects and no garbage. Collecting them, then and at exit, costs a second.
    gc.disable()
    module = import_module(f"streetshift.{study}.stages.{stage}")
    gc.freeze()
    gc.enable()
    module.run(*arguments)
    gc.freeze()
