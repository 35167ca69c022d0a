"""The tables and figures of each chapter."""
