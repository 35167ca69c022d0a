"""Finding the photos of a data set whose tables do not say where they are."""

from pathlib import Path

from streetshift.sources.photos import photo_suffixes

# Archives unpack as images/ or images/images/. Going deeper could walk a whole home folder.
_DEPTHS = ("*", "*/*", "*/*/*")


def photos_by_stem(folder: Path) -> dict[str, str]:
    """File name without its suffix, to path. Of namesakes the shallowest wins, then the most usual format."""
    found: dict[str, str] = {}
    ranks = {suffix: rank for rank, suffix in enumerate(photo_suffixes())}
    for pattern in _DEPTHS:
        photos = (path for path in folder.glob(pattern) if path.suffix.lower() in ranks)
        for path in sorted(photos, key=lambda path: (path.parent, ranks[path.suffix.lower()], path.name)):
            if not path.name.startswith("."):
                found.setdefault(path.stem, path.as_posix())
    return found
