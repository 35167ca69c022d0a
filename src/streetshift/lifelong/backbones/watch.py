"""What stands for the backbones in dvc.yaml, so that DVC reruns a stage when a folder gets new weights.

A stage cannot depend on `backbone.name` itself, which may be a name on the Hub. So it depends on a folder
here that holds the name and, for a backbone in a folder, links to its files. DVC hashes what a link leads to.
"""

from collections.abc import Mapping
from pathlib import Path

from streetshift.lifelong.backbones.hub import FILES
from streetshift.runtime.files import atomic

WATCHED = Path(".streetshift/backbones")


def watch_backbones(names: Mapping[str, str | None]) -> dict[str, OSError]:
    """`names` has the backbone, if any, for each folder to write. Returns those that could not be linked."""
    failures = {}
    with atomic(WATCHED) as draft:
        for part, name in names.items():
            (folder := draft / part).mkdir(parents=True)
            (folder / "name").write_text(name or "", encoding="utf-8")
            if name and Path(name).is_dir():
                try:
                    for file in FILES:
                        (folder / file).symlink_to(Path(*[".."] * len((WATCHED / part).parts), name, file))
                except OSError as error:
                    failures[name] = error
    return failures
