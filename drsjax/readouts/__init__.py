"""Classifies by statistics of each class's features, with no stored example. It is all NumPy."""
