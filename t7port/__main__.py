import sys

from t7port.cli import main

if __name__ == "__main__":
    sys.exit(main())
