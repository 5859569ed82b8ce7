"""Trains a method on many seeds. It reads no file, writes none, and prints nothing."""
