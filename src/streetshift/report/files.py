"""A document as files: one HTML page that holds no script and loads nothing, or figures for a paper."""

import base64
import io
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from streetshift.datasets.provenance import synthetic_mark
from streetshift.report.charts import Format, render
from streetshift.report.document import Chart, Document, Exhibit, Part, Picture, TextTable
from streetshift.report.evidence import FEWEST_CLUSTERS
from streetshift.report.wording import UNDEFINED, listed
from streetshift.runtime.files import atomic, write_bytes, write_csv
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.progress import track
from streetshift.tables.names import folder_name, free_name, within_bytes, words

_MOST_TITLE_CHARACTERS = 60
# File systems allow 255 bytes, of which a number and a suffix need a few.
_MOST_NAME_BYTES = 240
_PIXELS_AN_INCH = 96
# A wider figure keeps its size and scrolls: shrunk to a phone's width, its labels could not be read.
_MOST_SHRUNK_PIXELS = 480
_NUMBER = re.compile(rf"{UNDEFINED}|[-+]?[\d,.]+%?( [(±].*)?")


def write_page(document: Document, path: Path) -> None:
    exhibits = list(named_exhibits(document))
    views = {
        id(exhibit): _view(name, exhibit, synthetic=part.synthetic)
        for name, part, exhibit in track(exhibits, "Drawing", len(exhibits))
    }
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        document=document,
        view=lambda exhibit: views[id(exhibit)],
        slug=slug,
        listed=listed,
        fewest_clusters=FEWEST_CLUSTERS,
    )
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8", newline="\n")


def _view(name: str, exhibit: Exhibit, *, synthetic: bool) -> dict[str, Any]:
    # Without the byte-order mark, Excel reads São Paulo in a local code page.
    csv = _data_url("text/csv", b"\xef\xbb\xbf" + numbers_csv(exhibit, synthetic=synthetic))
    view = {"name": name, "csv": csv}
    if isinstance(exhibit, Chart):
        svg, *inches = render(partial(exhibit.draw, exhibit.numbers), "svg", synthetic=synthetic)
        return view | _image("image/svg+xml", svg, *(round(_PIXELS_AN_INCH * side) for side in inches))
    if isinstance(exhibit, Picture):
        return view | _image("image/png", exhibit.png, *Image.open(io.BytesIO(exhibit.png)).size)
    assert isinstance(exhibit, TextTable)
    return view | _cells(exhibit.cells)


def _image(media: str, content: bytes, width: int, height: int) -> dict[str, Any]:
    wide = width > _MOST_SHRUNK_PIXELS
    return {"image": _data_url(media, content), "width": width, "height": height, "wide": wide}


def _cells(cells: pd.DataFrame) -> dict[str, Any]:
    numeric = [all(map(_NUMBER.fullmatch, column)) for _, column in cells.iloc[:, 1:].items()]
    return {
        "image": None,
        "columns": list(cells),
        "numeric": [False, *numeric],
        "rows": cells.to_numpy().tolist(),
    }


def _data_url(media: str, content: bytes) -> str:
    return f"data:{media};base64,{base64.b64encode(content).decode()}"


def slug(*titles: str) -> str:
    """Safe as a file name or a link's target."""
    # One character at a time, since `words` normalises, and would respell the Thai vowel in ลำปาง.
    names = (folder_name(title.lower(), "-", lambda sign: bool(words(sign))).strip("-") for title in titles)
    return within_bytes("-".join(name[:_MOST_TITLE_CHARACTERS] for name in names if name), _MOST_NAME_BYTES)


def named_exhibits(document: Document) -> Iterator[tuple[str, Part, Exhibit]]:
    """Names come from titles, so that switching on another analysis renames no paper's figures."""
    taken: set[str] = set()
    for chapter in document.chapters:
        for part in chapter.parts:
            for exhibit in (*part.exhibits, *part.more):
                name = free_name(slug(chapter.title, part.title, exhibit.title), taken.__contains__)
                taken.add(name)
                yield name, part, exhibit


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
