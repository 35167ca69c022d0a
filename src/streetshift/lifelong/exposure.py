"""Whether a frame shows enough to be judged.

A backbone learns to ignore exposure, so a nearly black street lies among the bright ones in its features.
"""

import numpy as np
from PIL import Image

# Brightness is read from 0 to 255 on a grid of this side, whatever the frame's size.
_SIDE = 64
# From the 1st to the 99th percentile. A daytime street spans about 220.
_LEAST_CONTRAST = 90
_MEDIANS = (10, 235)
# Between neighbouring cells, at the 95th percentile. A wall or a covered lens has shading and no edges.
_LEAST_EDGE = 10


def is_legible(frame: Image.Image) -> bool:
    """False for a frame that is very dark, blown out, flat or blank."""
    grey = np.asarray(frame.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), dtype=float)
    shadows, median, highlights = np.percentile(grey, [1, 50, 99])
    edges = np.hypot(np.diff(grey, axis=0)[:, 1:], np.diff(grey, axis=1)[1:])
    return bool(
        highlights - shadows >= _LEAST_CONTRAST
        and _MEDIANS[0] <= median <= _MEDIANS[1]
        and np.percentile(edges, 95) >= _LEAST_EDGE
    )
