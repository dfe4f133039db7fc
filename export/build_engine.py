"""The same as `keyhop build`."""

import sys

from keyhop.cli import main

if __name__ == "__main__":
    sys.exit(main(["build", *sys.argv[1:]]))
