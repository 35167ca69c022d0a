"""The seeded generator of synthetic data in the real public formats."""
