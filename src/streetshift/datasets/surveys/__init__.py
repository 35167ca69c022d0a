"""Rated photos: manifests, scores and votes."""
