"""The Douglas-Rachford methods, and the same penalties without splitting."""
