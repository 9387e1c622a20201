"""The files that hkm itself writes and opens again: models and kernel matrices."""
