"""The findings, tables and figures of each chapter."""
