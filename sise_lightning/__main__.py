import sys

from sise_lightning.cli import main

if __name__ == "__main__":
    sys.exit(main())
