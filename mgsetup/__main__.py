import sys

from mgsetup.cli import main

sys.exit(main())
