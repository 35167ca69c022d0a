"""Positions on the globe and spatial partitions."""
