"""Failures that are not bugs."""


class UserError(Exception):
    """Something the user can fix. The command prints the message, without a traceback."""


class NotEstimable(Exception):
    """The data cannot support one fit or analysis. It is recorded as a result and the run goes on."""
