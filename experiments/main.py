"""`drsjax run`, from a checkout: python experiments/main.py --config=configs/quickstart.py"""

import sys

from drsjax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["run", *sys.argv[1:]]))
