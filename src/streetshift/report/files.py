"""Each exhibit as files: for the page to embed, or in a folder for a paper."""

import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from streetshift.report.document import Chapter, Chart, Document, Exhibit, Part, Picture
from streetshift.report.drawing import Format, render
from streetshift.runtime.files import atomic, write_csv
from streetshift.runtime.progress import track
from streetshift.sources.synthetic import synthetic_mark


def slug(*titles: str) -> str:
    """Safe as a file name or a link's target. Cut by bytes, which is how file systems count."""
    words = (re.sub(r"[\W_]+", "-", title.lower()).strip("-").encode()[:60] for title in titles)
    return "-".join(word.decode(errors="ignore") for word in words if word)


def named_exhibits(document: Document) -> Iterator[tuple[str, Part, Exhibit]]:
    """Names come from titles, so that switching on another analysis renames no paper's figures."""
    taken: set[str] = set()
    for chapter in document.chapters:
        for part in chapter.parts:
            for exhibit in (*part.exhibits, *part.more):
                name = _free_name(chapter, part, exhibit, taken)
                taken.add(name)
                yield name, part, exhibit


def _free_name(chapter: Chapter, part: Part, exhibit: Exhibit, taken: set[str]) -> str:
    name = stem = slug(chapter.title, part.title, exhibit.title)
    repeat = 1
    while name in taken:
        repeat += 1
        name = f"{stem}-{repeat}"
    return name


def numbers_csv(exhibit: Exhibit, *, synthetic: bool) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "numbers.csv"
        write_csv(path, exhibit.numbers.assign(**synthetic_mark(synthetic)))
        return path.read_bytes()


def export_exhibits(document: Document, folder: Path, kind: Format) -> int:
    """Write every figure and every exhibit's numbers, beside whatever else the folder holds."""
    exhibits, written = list(named_exhibits(document)), 0
    for name, part, exhibit in track(exhibits, "Saving figures", len(exhibits)):
        files = {"csv": numbers_csv(exhibit, synthetic=part.synthetic)}
        if isinstance(exhibit, Chart):
            files[kind] = render(partial(exhibit.draw, exhibit.numbers), kind, synthetic=part.synthetic)[0]
        elif isinstance(exhibit, Picture) and exhibit.redraw:
            files[kind] = render(exhibit.redraw, kind, synthetic=part.synthetic)[0]
        elif isinstance(exhibit, Picture):
            files["png"] = exhibit.png
        for suffix, content in files.items():
            with atomic(folder / f"{name}.{suffix}") as draft:
                draft.write_bytes(content)
        written += len(files)
    return written
