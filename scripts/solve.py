"""Find and check a policy. The same as `tfagents-lite solve`."""

import sys

from tfagents_lite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["solve", *sys.argv[1:]]))
