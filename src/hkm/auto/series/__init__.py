"""The recipe for series."""
