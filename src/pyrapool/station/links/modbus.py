"""Modbus TCP, as the server with unit 1. The protocol has no passwords and no encryption."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from pyrapool.station.cycle import Cycle
from pyrapool.station.settings import Modbus

READ_INPUT_REGISTERS = 4
WRITE_HOLDING_REGISTERS = (6, 16, 22, 23)


@asynccontextmanager
async def serving(cycle: Cycle, settings: Modbus) -> AsyncIterator[None]:
    """Holding registers 0 and 1 take the part's number and the recipe. Input registers 0 to 4 answer."""

    async def access(function: int, _: int, address: int, count: int, registers: list[int], new: Any) -> None:
        if function == READ_INPUT_REGISTERS:
            registers[:5] = *cycle.answer, cycle.heartbeat, int(cycle.ready)
        elif function in WRITE_HOLDING_REGISTERS and new:
            registers[address : address + count] = new
            cycle.write("modbus", *registers[:2])

    bit = SimData(0, values=False, datatype=DataType.BITS)
    holding, inputs = (SimData(0, count=count, datatype=DataType.REGISTERS) for count in (2, 5))
    device = SimDevice(1, ([bit], [bit], [holding], [inputs]), action=access)
    server = ModbusTcpServer(device, address=(settings.host, settings.port))
    try:
        await server.serve_forever(background=True)
    except RuntimeError:
        raise OSError(0, "the port is taken, or the address is not this machine's") from None
    try:
        yield
    finally:
        await server.shutdown()
