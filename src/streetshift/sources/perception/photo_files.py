"""Finding the photos of a data set whose tables do not say where they are."""

from pathlib import Path

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff")
# Archives unpack as images/ or images/images/. Going deeper could walk a whole home folder.
_DEPTHS = ("*", "*/*", "*/*/*")


def photos_by_stem(folder: Path) -> dict[str, str]:
    """File name without its suffix, to path. The shallowest of two namesakes wins."""
    found: dict[str, str] = {}
    for pattern in _DEPTHS:
        for path in sorted(folder.glob(pattern)):
            if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."):
                found.setdefault(path.stem, path.as_posix())
    return found
