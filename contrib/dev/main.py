"""main.py interop|bench [NAME...]: runs those modules of that kind, or all of them."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from common import Row


def print_row(row: Row) -> bool:
    """Prints one line of a Markdown table, and returns whether its target holds."""
    holds = row.target is None or (row.ratio <= row.target if row.at_most else row.ratio >= row.target)
    target = "" if row.target is None else f"{'≤' if row.at_most else '≥'} {row.target:g}"
    ratio = f"{row.ratio:,.0f}" if row.ratio >= 100 else f"{row.ratio:.3g}"
    print(f"| {row.work} | {row.ours} | {row.peer} | {ratio} | {target}{'' if holds else ', **missed**'} |", flush=True)
    return holds


def main(kind: str, *names: str) -> int:
    known = sorted(path.stem.removeprefix(f"{kind}_") for path in Path(__file__).parent.glob(f"{kind}/{kind}_*.py"))
    if not set(names) <= set(known):
        print(f"contrib/{kind} takes some of: {' '.join(known)}", file=sys.stderr)
        return 2
    if kind == "bench":
        print("| Work | tensorfs | Compared with | Ratio | Target |\n|---|---|---|---|---|")
    # Seek indexes go to a scratch directory, but downloads stay where they are.
    os.environ.setdefault("HF_HOME", os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache") + "/huggingface")
    all_hold = True
    for name in names or known:
        module = importlib.import_module(f"{kind}_{name}")
        with tempfile.TemporaryDirectory(prefix="tensorfs-") as scratch:
            os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
            work = Path(scratch, "work")
            work.mkdir()
            if kind == "bench":
                all_hold &= all([print_row(row) for row in module.rows(work)])
            else:
                module.run(work)
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
