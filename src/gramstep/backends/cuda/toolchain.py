"""What Triton needs of the host, where it builds its launchers in C. This imports neither torch nor Triton."""

import os
import shutil
import sysconfig
from pathlib import Path


def triton_lacks() -> str | None:
    """What is missing and how to get it. It looks where Triton does."""
    named = os.environ.get("CC")
    if named is not None and not shutil.which(named):
        return f"a C compiler, but CC={named!r} names no program; set CC to the path of gcc or clang"
    if named is None and not (shutil.which("gcc") or shutil.which("clang")):
        return "a C compiler, and neither gcc nor clang is on the PATH; install one, or name one in CC"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's own holds no headers
    expected = sysconfig.get_paths(scheme)["include"]
    searched = [expected, *":".join(os.environ.get(name, "") for name in ("CPATH", "C_INCLUDE_PATH")).split(":")]
    if not any(Path(folder, "Python.h").is_file() for folder in filter(None, searched)):
        return f"Python.h, which is not in {expected}; install Python's headers (python3-dev), or add theirs to CPATH"
    return None
