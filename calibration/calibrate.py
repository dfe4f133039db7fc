"""The same as `keyhop calibrate`."""

import sys

from keyhop.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
