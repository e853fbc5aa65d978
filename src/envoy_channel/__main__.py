"""The one entry point: `python -I __main__.py <program> [arguments]`.

Python compiles this file afresh on every start, so it holds as little as it can.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    from envoy_channel import programs

    sys.exit(programs.run(sys.argv[1], sys.argv[2:]))
