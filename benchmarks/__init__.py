"""Speed and memory, against PyTorch and Avalanche. Run `python -m benchmarks --help`."""
