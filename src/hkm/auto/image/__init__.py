"""The recipe for images."""
