"""`HKMDetector`, which learns from good examples alone, and its recipe for each kind of data."""
