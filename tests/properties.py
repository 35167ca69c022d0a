"""Property tests that try the same cases on every run, and keep no files."""

from hypothesis import settings


def seeded(cases):
    return settings(max_examples=cases, derandomize=True, database=None, deadline=None)
