"""Checks the workspace's dependency rule. The arguments name the op crates."""

import subprocess
import sys
from pathlib import Path

RUNTIMES = {"cubecl-wgpu", "cubecl-cuda", "cubecl-cpu", "cubecl-hip"}


def packages(crate: str, *flags: str) -> set[str]:
    """What `crate` compiles, apart from itself."""
    command = ["cargo", "tree", "--locked", "--package", crate, "--prefix", "none", *flags]
    tree = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {line.split()[0] for line in tree.splitlines() if line} - {crate}


def faults(op_crates: list[str]) -> list[str]:
    members = {*op_crates, "conv-core", "testkit"}
    found = []
    if (folders := {path.name for path in Path("crates").iterdir()}) != members:
        found.append(f"crates/ holds {sorted(folders)}; expected {sorted(members)}")
    for crate in sorted(members):
        built = packages(crate, "--all-features", "--edges", "no-dev")
        tested = packages(crate, "--all-features")
        allowed = {"conv-core"} if crate in op_crates else set()
        unwanted = built & members - allowed | tested & members - allowed - {"testkit"}
        unwanted |= {name for name in tested if name.startswith(("cubek", "burn-cubecl"))}
        if crate != "testkit":
            unwanted |= packages(crate, "--edges", "no-dev") & RUNTIMES
        found += [f"{crate} depends on {name}" for name in sorted(unwanted)]
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(sys.argv[1:])) or None)
