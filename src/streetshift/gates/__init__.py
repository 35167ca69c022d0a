"""Checks that stand between prepared data and training."""
