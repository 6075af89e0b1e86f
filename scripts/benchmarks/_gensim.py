"""The environment of the peers that use gensim, which has no build for this Python."""

import subprocess
from functools import cache
from pathlib import Path

from uv import find_uv_bin

WORKER_SCRIPT = Path(__file__).with_name("_worker.py")  # declares the environment


@cache
def get_gensim_python() -> str:
    """Create the environment and return its interpreter, so that no timing includes uv."""
    subprocess.run([find_uv_bin(), "sync", "--quiet", "--script", WORKER_SCRIPT], check=True)
    command = [find_uv_bin(), "python", "find", "--script", WORKER_SCRIPT]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
