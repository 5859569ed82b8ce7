"""The shipped configs, installed as `drsjax.configs`."""
