"""`gnnpipe train`, from a checkout."""

import sys

from gnnpipe.cli import program

if __name__ == "__main__":
    sys.exit(program("train"))
