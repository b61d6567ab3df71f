"""What test_privacy.py runs in a namespace that has only loopback. The kernel counts every try to leave."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.support.processes import background, rsel, wait_for


def n_tries():
    """Packets with no route, and lookups at a resolver that is not there."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        names[0] + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    return int(counts["Ip:OutNoRoutes"]) + int(counts["Udp:NoPorts"])


def main(folder):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    rsel("select", folder / "photos", "--budget", 3)
    assert n_tries() == 0, "rsel select"
    with background(log := folder / "up.log", "up", folder / "photos", "--labels", "a,b") as process:
        wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
        time.sleep(15)  # telemetry is sent some time after it is gathered
        assert process.poll() is None
    assert n_tries() == 0, "rsel up"
    with suppress(OSError):
        socket.getaddrinfo("rsel.invalid", None)
    assert n_tries() > 0, "the counters do not see a lookup"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
