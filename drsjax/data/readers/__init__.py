"""Parsers of the datasets' own file formats. Each is a `catalog.Reader`."""
