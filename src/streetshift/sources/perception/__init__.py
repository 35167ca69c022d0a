"""Readers of photos with perception scores or votes. `formats.read_collection` is the way in."""
