"""The boards on which qemu runs a Cortex-M package."""

from typing import NamedTuple

_MEGABYTE = 1 << 20
_ROOM = 16 * _MEGABYTE


class Board(NamedTuple):
    """`vectors` is where the core starts. All else lies in the `bytes` from `memory` on."""

    machine: str
    vectors: int
    memory: int
    bytes: int
    options: tuple[str, ...] = ()


_MICRO_BIT = Board("microbit", 0, 0x20000000, _ROOM, ("-global", f"nrf51-soc.sram-size={_ROOM}"))
_M3 = Board("mps2-an385", 0, 0x21000000, _ROOM)
# An M4's code runs on an M7 too, and only this board's core has doubles.
_M7 = Board("mps2-an500", 0, 0x60000000, _ROOM)
_M33 = Board("mps2-an505", 0x10000000, 0x80000000, _ROOM)
_M55 = Board("mps3-an547", 0, 0x60000000, 256 * _MEGABYTE)

# By the version in a triple, which may start with "arm" or "thumb".
_BOARDS = {
    "v6m": _MICRO_BIT,
    "v6sm": _MICRO_BIT,
    "v7m": _M3,
    "v7em": _M7,
    "v8m.base": _M33,
    "v8m.main": _M33,
    "v8.1m.main": _M55,
}


def board_for(triple: str) -> Board | None:
    machine = triple.partition("-")[0]
    return _BOARDS.get(machine.removeprefix("arm").removeprefix("thumb"))
