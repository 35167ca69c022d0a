"""The lifelong study: perception scores from photos, learnt one city at a time."""
