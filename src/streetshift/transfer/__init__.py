"""The cross-city transfer study on descriptor tables."""
