"""The recipe for tables."""
