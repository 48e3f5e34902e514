"""Check an environment. The same as `tfagents-lite check-env`."""

import sys

from tfagents_lite.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["check-env", *sys.argv[1:]]))
