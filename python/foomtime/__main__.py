import sys

from foomtime.cli import main

sys.exit(main())
