"""A document as one HTML file, which holds no script and loads nothing."""

import base64
import io
import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from streetshift.report.document import Chart, Document, Exhibit, Picture, Table
from streetshift.report.drawing import render
from streetshift.report.evidence import FEWEST_CLUSTERS
from streetshift.report.files import named_exhibits, numbers_csv, slug
from streetshift.report.wording import UNDEFINED, listed
from streetshift.runtime.files import atomic
from streetshift.runtime.progress import track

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
    assert isinstance(exhibit, Table)
    return view | _grid(exhibit.cells)


def _image(media: str, content: bytes, width: int, height: int) -> dict[str, Any]:
    wide = width > _MOST_SHRUNK_PIXELS
    return {"image": _data_url(media, content), "width": width, "height": height, "wide": wide}


def _grid(cells: pd.DataFrame) -> dict[str, Any]:
    numeric = [all(map(_NUMBER.fullmatch, column)) for _, column in cells.iloc[:, 1:].items()]
    return {
        "image": None,
        "columns": list(cells),
        "numeric": [False, *numeric],
        "rows": cells.to_numpy().tolist(),
    }


def _data_url(media: str, content: bytes) -> str:
    return f"data:{media};base64,{base64.b64encode(content).decode()}"
