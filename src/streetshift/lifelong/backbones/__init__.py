"""Pretrained image networks."""
