"""Creating and maintaining DVC projects."""
