"""Where the build has put the Python package."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD_FOLDER = Path(os.environ.get("QUIRE_BUILD_DIR", ROOT / "build"))
PACKAGE_FOLDER = BUILD_FOLDER.resolve() / "python"
