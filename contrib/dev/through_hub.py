"""through_hub.py CONFORM TENSORFS [ARGUMENT...]: runs that checker with each case read as hf://.

The checker gets a script in place of tensorfs, which publishes its SOURCE on a stand-in Hub.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from servers import hub_in_environment

SCRIPT = """#!/usr/bin/env bash
ln -s "${{*: -2:1}}" {root}/cases/$$
exec {tensorfs} "${{@:1:$#-2}}" hf://cases/$$ "${{*: -1}}"
"""


def main(conform: str, tensorfs: str, *arguments: str) -> int:
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as root, hub_in_environment(Path(root)):
        Path(root, "cases").mkdir()
        script = Path(root, "tensorfs")
        script.write_text(SCRIPT.format(root=shlex.quote(root), tensorfs=shlex.quote(tensorfs)))
        script.chmod(0o700)
        return subprocess.run([sys.executable, conform, script, *arguments], check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
