"""What runs in a browser: the runtime in JavaScript, the pages built on it, and the engine's files that they need."""

from pathlib import Path

RUNTIME_FOLDER = Path(__file__).parent / "runtime"  # ES modules, of which index.js exports what a page needs
