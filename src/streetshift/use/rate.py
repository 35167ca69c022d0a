"""`streetshift rate`: one file of votes to one table of scores, outside any project."""

from collections.abc import Mapping
from pathlib import Path

from streetshift.datasets.surveys.collection import Wanted, dimension_name
from streetshift.datasets.surveys.questions import VOTE_ROLES
from streetshift.datasets.surveys.votes import read_vote_file
from streetshift.errors import UserError
from streetshift.lifelong.data.ratings import describe_votes, list_junk, rate_votes
from streetshift.runtime.files import write_csv, write_parquet
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.progress import log
from streetshift.settings.columns import Reading
from streetshift.settings.photos import Ratings
from streetshift.tables.roles import refuse_unknown_roles

_WRITERS = {".csv": write_csv, ".parquet": write_parquet}


def rate_file(
    path: Path,
    out: Path,
    settings: Ratings,
    dimension: str | None,
    *,
    by_time: bool,
    columns: Mapping[str, str] | None = None,
    outcomes: Mapping[str, str] | None = None,
    force: bool = False,
) -> None:
    """`dimension` picks one question from a file that names them, and names that of a file that does not."""
    junk_path = out.with_name(f"{out.stem}.junk.csv")
    if out.suffix.lower() not in _WRITERS:
        raise UserError(f"--out must end in {' or '.join(_WRITERS)}, not {out.name}.")
    outputs = Outputs("rate", [path], force)
    outputs.check(out)
    chosen = dimension and dimension_name(dimension)
    wanted = Wanted(Reading.of(columns, None), (chosen,) if chosen else (), outcomes=outcomes or {})
    refuse_unknown_roles(wanted.reading, VOTE_ROLES)
    votes = read_vote_file(path, wanted, by_time=by_time)
    asked = sorted(votes["dimension"][votes["reason"].isna()].unique())
    if not asked:
        raise UserError(f"{path} has {describe_votes(votes)}. An outcome is left, right or equal.")
    if chosen and chosen not in asked:
        raise UserError(f"{path} has no votes on {chosen!r}, only on {', '.join(asked)}.")
    if chosen:
        asked, votes = [chosen], votes[votes["dimension"].isna() | (votes["dimension"] == chosen)]

    if len(junk := list_junk(votes)):
        outputs.check(junk_path)
    scores = rate_votes(votes[votes["reason"].isna()], settings)
    with outputs.writing(out):
        _WRITERS[out.suffix.lower()](out, scores.reset_index())
    order = "file order" if votes["row"].is_monotonic_increasing else "order of time"
    log.info(f"Read, in {order}, {describe_votes(votes)}.")
    for name in asked:
        log.info(
            f"{name}: {scores[name].count():,} scored, {scores[name].isna().sum():,} with too few votes."
        )
    if len(junk):
        with outputs.writing(junk_path):
            write_csv(junk_path, junk)
        log.info(f"{junk_path} lists the junk rows.")
    else:
        # A list left by an earlier run would describe other votes.
        outputs.remove(junk_path)
    log.info(f"Wrote {out}.")
