"""Measure and reduce how much street-view models misjudge cities they were not trained on."""

__version__ = "0.2.0"
