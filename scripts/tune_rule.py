"""Search for a rule's parameters. The same as `tfagents-lite tune-rule`."""

import sys

from tfagents_lite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["tune-rule", *sys.argv[1:]]))
