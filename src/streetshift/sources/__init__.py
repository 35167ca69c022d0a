"""Readers of users' files and of public data sets."""
