"""Rewrite the pins of both R installations for this platform: `python -m tools.pin_packages`."""

import asyncio
import os

from logitree.r.bridge.channel import channel
from logitree.r.bridge.install_child import pin_line, solve
from logitree.r.bridge.packages import RUNTIME, downloads
from tests.support.reference_packages import REFERENCE

# As on RHEL 8, which many clusters run.
OLDEST_GLIBC = "2.28"
HEADER = (
    "# conda-forge: subdir/name-version-build, SHA-256, bytes. Made by tools/pin_packages.py.\n"
)


async def main():
    shared = []
    for packages in (RUNTIME, REFERENCE):
        # The reference gets the runtime's own builds, so that parity compares like with like.
        records = await solve(channel(), [*packages.specs, *shared], downloads(), OLDEST_GLIBC)
        shared = [f"{r.name.normalized} =={r.version} {r.build}" for r in records]
        file = packages.pins_file
        file.write_text(HEADER + "".join(sorted(pin_line(r) + "\n" for r in records)))
        print(file.name, len(records), "packages", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
    os._exit(0)  # py-rattler can crash at an ordinary exit.
