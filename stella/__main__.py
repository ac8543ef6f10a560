"""`python -m stella`."""

import sys

from stella.cli import main

sys.exit(main())
