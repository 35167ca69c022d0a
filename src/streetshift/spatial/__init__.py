"""Positions on the globe, spatial partitions, and areas with their maps."""
