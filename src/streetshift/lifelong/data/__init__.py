"""From photos and votes to the split, checked table that the learners read."""
