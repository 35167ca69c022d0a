"""Turning descriptor columns into model inputs."""
