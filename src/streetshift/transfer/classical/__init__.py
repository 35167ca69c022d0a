"""Learners beyond the protocol: linear models and boosted trees."""
