"""What a user's table calls the standard columns."""

from streetshift.settings.base import Section


class Columns(Section):
    """None looks for the standard name and its usual spellings."""

    image_id: str | None
    city: str | None
    lat: str | None
    lon: str | None
    sequence_id: str | None
    year: str | None
