"""Users' tables in any format: reading, column roles, ranges and limits."""
