"""What every stage command does before its own work."""

import gc
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from streetshift.runtime.process import importing
from streetshift.runtime.shards import is_shard


def check_project() -> None:
    from streetshift.project.fingerprints import require_same_code
    from streetshift.settings.base import read_params
    from streetshift.settings.whole import check_params

    params = read_params()
    check_params(params)
    require_same_code(Path(params["code"]))


def run_stage(study: str, stage: str, *arguments: str) -> None:
    """Call `streetshift.<study>.stages.<stage>.run`."""
    from streetshift.project.guards import guard_stage
    from streetshift.project.studies import options_as_settings

    check_project()
    # Shards run side by side, and write nothing that could go stale.
    with nullcontext() if is_shard() else guard_stage(study, stage, arguments):
        with importing():
            module = import_module(f"streetshift.{study}.stages.{stage}")
        with options_as_settings(study):
            module.run(*arguments)
    gc.freeze()
