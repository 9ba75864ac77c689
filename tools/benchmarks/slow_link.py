"""A second network namespace, joined to this one by a link that has a delay and a limited rate.

Many kernels lack netem, so a thread carries the IP packets between two TUN devices.
"""

import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque

NEAR, FAR = "10.78.0.1", "10.78.0.2"
# Runs a command at the far end.
FAR_END = ["nsenter", "--net=/run/netns/far"]
# Large, so that Python can keep up.
PACKET_BYTES = 65_000
TUNSETIFF, IFF_TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True, timeout=60)


def open_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN_WITHOUT_HEADER))
    return device


def carry(source: int, target: int, delay: float, bits_per_second: float) -> None:
    on_the_way: deque[tuple[float, bytes]] = deque()
    free_from = 0.0
    while True:
        wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        if select.select([source], [], [], wait)[0]:
            packet = os.read(source, PACKET_BYTES)
            free_from = max(free_from, time.monotonic()) + 8 * len(packet) / bits_per_second
            on_the_way.append((free_from + delay, packet))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            os.write(target, on_the_way.popleft()[1])


def connect(delay: float, bits_per_second: float) -> None:
    """Both hold in each direction. The process must have a network and a /run of its own."""
    near, far = open_device("near"), open_device("far")
    ip("netns add far")
    ip("link set far netns far")
    for where, name, address in (("", "near", NEAR), ("-n far", "far", FAR)):
        ip(f"{where} address add {address}/24 dev {name}")
        ip(f"{where} link set {name} mtu {PACKET_BYTES} up")
    for ends in ((near, far), (far, near)):
        threading.Thread(target=carry, args=(*ends, delay, bits_per_second), daemon=True).start()
