"""The predictions table, which fitting writes and scoring reads.

One row is one photo, scored by one fit after one city. Its columns are `FIT`, `stream`, `step`
(from 1), `trained_on` (that step's city), `image_id`, `city`, `partition`, `view`, and a
`score_column` for each dimension.
"""

FIT = ["method", "variant", "seed"]

DEFAULT_VARIANT = "default"

# Streams: all cities in the set order, and the same without the held-out cities.
MAIN = "main"
HELD_OUT = "held_out"


def score_column(dimension: str) -> str:
    return f"score:{dimension}"


def label_column(dimension: str) -> str:
    return f"label:{dimension}"
