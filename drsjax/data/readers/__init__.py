"""Parsers of the datasets' own file formats.

Each has `wanted(name)`, which picks its files and the archives to look into, and
`parse(listing, side)`, which gives a `Dataset`. A parser of large images makes them `side` pixels
square as it goes; the others leave that to their caller.
"""
