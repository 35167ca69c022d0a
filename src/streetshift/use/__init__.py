"""What an analyst does with a model, outside any project. The commands and the Python API both call this."""
