"""Generators of synthetic data, in the public data sets' formats."""
