"""The rival methods, each after its source. docs/baselines.md lists the departures."""
