"""Train an agent. The same as `tfagents-lite train`."""

import sys

from tfagents_lite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
