"""`python -m lorascope.cli`, which is how `lorascope verify` starts its servers."""

import sys

from lorascope.cli.main import main

sys.exit(main())
