"""Build the CUDA engine, then check plans, out-of-memory handling, metrics and speed on it."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from dev.gpu_check import build, kit


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dev.gpu_check", description=__doc__)
    parser.add_argument("--pack", type=Path, metavar="FILE", help="only write a .tar.xz to carry")
    parser.add_argument("--python", metavar="3.N", help="the Python version to pack for")
    parser.add_argument("--cpu", action="store_true", help="try this tool itself, without a GPU")
    args = parser.parse_args()
    if args.pack:
        kit.pack(args.pack, args.python)
        return 0
    missing = [tool for tool in ("nvcc", "nvidia-smi") if not (args.cpu or shutil.which(tool))]
    if missing:
        sys.exit(f"error: {' and '.join(missing)} not found; this needs an NVIDIA GPU and nvcc")

    folder = kit.gather()
    engine = build.engine(folder, cuda=not args.cpu)
    paths = [engine, folder / "packages", kit.ROOT, *(kit.ROOT / part for part in kit.PARTS)]
    return subprocess.call(
        [sys.executable, "-m", "dev.gpu_check.run", engine, "cpu" if args.cpu else "gpu"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
    )


try:
    sys.exit(main())
except subprocess.CalledProcessError as error:
    sys.exit(f"error: {' '.join(map(str, error.cmd[:5]))} failed; its output is above")
