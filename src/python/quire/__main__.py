"""The `quire` command. The program takes this process's place, so no Python stays behind."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.execv(Path(__file__).parent / "bin" / "quire", ["quire", *sys.argv[1:]])


if __name__ == "__main__":
    main()
