import sys

from gnnpipe.cli import main

sys.exit(main())
