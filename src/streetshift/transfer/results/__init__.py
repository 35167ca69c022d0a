"""From predictions to scores, comparisons and tables."""
