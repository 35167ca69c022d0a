"""The report's pipeline stage."""
