"""Measure and reduce how much street-view models misjudge cities they were not trained on."""

__version__ = "0.1.0"
