"""Each exhibit as files: for the page to embed, or in a folder for a paper."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from streetshift.datasets.provenance import synthetic_mark
from streetshift.report.document import Chapter, Chart, Document, Exhibit, Part, Picture
from streetshift.report.drawing import Format, render
from streetshift.runtime.files import write_bytes, write_csv
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.progress import track
from streetshift.tables.names import words

_MOST_TITLE_CHARACTERS = 60
# File systems allow 255 bytes, of which a number and a suffix need a few.
_MOST_NAME_BYTES = 240


def slug(*titles: str) -> str:
    """Safe as a file name or a link's target."""
    # One character at a time, since `words` normalises, and would respell the Thai vowel in ลำปาง.
    spaced = ("".join(c if words(c) else " " for c in title.lower()) for title in titles)
    parts = ("-".join(title.split())[:_MOST_TITLE_CHARACTERS] for title in spaced)
    return "-".join(filter(None, parts)).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")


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


def exhibit_files(document: Document, folder: Path, kind: Format) -> dict[Path, Callable[[], bytes]]:
    """The path of every figure and of every exhibit's numbers, and what makes its content."""
    files: dict[Path, Callable[[], bytes]] = {}
    for name, part, exhibit in named_exhibits(document):
        files[folder / f"{name}.csv"] = partial(numbers_csv, exhibit, synthetic=part.synthetic)
        drawn = partial(_drawn, kind=kind, synthetic=part.synthetic)
        if isinstance(exhibit, Chart):
            files[folder / f"{name}.{kind}"] = partial(drawn, partial(exhibit.draw, exhibit.numbers))
        elif isinstance(exhibit, Picture) and exhibit.redraw:
            files[folder / f"{name}.{kind}"] = partial(drawn, exhibit.redraw)
        elif isinstance(exhibit, Picture):
            files[folder / f"{name}.png"] = partial(bytes, exhibit.png)
    return files


def _drawn(draw: Callable[[], Figure], kind: Format, *, synthetic: bool) -> bytes:
    return render(draw, kind, synthetic=synthetic)[0]


def write_files(files: Mapping[Path, Callable[[], bytes]], outputs: Outputs) -> None:
    """None is written unless all may be."""
    outputs.check(*files)
    for path, make in track(files.items(), "Saving figures", len(files)):
        with outputs.writing(path):
            write_bytes(path, make())
