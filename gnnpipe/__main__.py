import sys

from gnnpipe.cli import program

sys.exit(program())
