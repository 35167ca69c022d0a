"""One module a stage command, each with `run`."""
