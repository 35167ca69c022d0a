"""Each study's results in plain sentences."""
