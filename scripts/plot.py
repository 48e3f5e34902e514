"""Draw learning curves. The same as `tfagents-lite plot`."""

import sys

from tfagents_lite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["plot", *sys.argv[1:]]))
