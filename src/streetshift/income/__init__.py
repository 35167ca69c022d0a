"""The census-income study: tract outcomes from street descriptors, carried from one area to another."""
