import sys

from keyhop.cli import main

sys.exit(main())
