"""Devices, jobs, files and saved models."""
