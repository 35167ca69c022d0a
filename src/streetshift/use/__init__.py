"""Using a saved model outside any project. Each module is one command, as a typed function."""
