"""Score or film a saved agent. The same as `tfagents-lite evaluate`."""

import sys

from tfagents_lite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
