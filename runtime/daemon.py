"""The same as `keyhop serve`."""

import sys

from keyhop.cli import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
