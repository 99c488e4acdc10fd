import sys

from fusionverify.cli import main

sys.exit(main())
