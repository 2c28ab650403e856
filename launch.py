"""The `quatkg` command, run from a clone. `python launch.py --help` lists its uses."""

import sys

from quatkg.cli import main

if __name__ == "__main__":
    sys.exit(main())
