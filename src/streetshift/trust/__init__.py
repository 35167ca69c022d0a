"""Whether a prediction can be trusted: intervals, applicability and the model card."""
