"""Opening any accelerator by name: a simulator, a board, or either of them behind a server."""

from dataclasses import replace
from os import PathLike

from tilewright.arguments import checked
from tilewright.config import Config
from tilewright.errors import DeviceError
from tilewright.runtime import device as backend
from tilewright.runtime.device import Bytes, DramTiming, Profile, Windows
from tilewright.sim.devices import BACKENDS, open_simulator

SPECS = "pynq|uio|serial:PORT|URL"


class Device:
    """An open accelerator, made by `open_device`. Models and threads may share it.

    `config` describes its hardware, and `name` is what reports call it.
    """

    def __init__(self, opened: backend.Device) -> None:
        self.config, self.name = opened.config, opened.name
        self._opened = opened
        self._closed = False

    def allocate(self, constants: Bytes, data_bytes: int) -> backend.Memory:
        """For the runtime's own use."""
        self._require_open()
        return _Memory(self, self._opened.allocate(constants, data_bytes))

    def close(self) -> None:
        """Release the hardware, and the memory of every model on it."""
        self._closed = True
        self._opened.close()

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise DeviceError("this device is closed; open it again with tilewright.open_device")


class _Memory:
    """Refuses work once its device is closed, which a simulator alone would not."""

    def __init__(self, device: Device, memory: backend.Memory) -> None:
        self._device, self._memory = device, memory

    def write(self, offset: int, content: Bytes) -> None:
        self._device._require_open()
        self._memory.write(offset, content)

    def read(self, offset: int, size: int) -> Bytes:
        self._device._require_open()
        return self._memory.read(offset, size)

    def execute(self, stream_offset: int, stream_bytes: int) -> Profile:
        self._device._require_open()
        return self._memory.execute(stream_offset, stream_bytes)

    def spread(self, stream_offset: int, stream_bytes: int, windows: Windows) -> Profile:
        self._device._require_open()
        return self._memory.spread(stream_offset, stream_bytes, windows)

    def close(self) -> None:
        if not self._device._closed:
            self._memory.close()


@checked()
def open_device(
    spec: str,
    config: str | PathLike[str] | Config | None = None,
    *,
    dram_latency: int = DramTiming.latency,
    token: str | None = None,
    ca_file: str | PathLike[str] | None = None,
) -> Device:
    """Open `model`, `rtl`, `cocotb`, `pynq`, `uio`, `serial:PORT`, or a ws:// or wss:// URL.

    `config` is the hardware that is expected: by default a server's own, or else `reference`.
    A board or a server has its own number of cores, whatever `config` says.
    `dram_latency` is for simulators. `token` and `ca_file` are for servers, and default to the
    variables TILEWRIGHT_TOKEN and TILEWRIGHT_CA_FILE.
    """
    if "://" in spec and not spec.startswith("serial:"):
        from tilewright.remote.client import RemoteDevice

        expected = None if config is None else Config.load(config)
        return Device(RemoteDevice(spec, expected, token=token, ca_file=ca_file))
    return Device(_open_local(spec, Config.load(config or "reference"), dram_latency))


def _open_local(spec: str, config: Config, dram_latency: int) -> backend.Device:
    """Each driver is imported on first use, since some need packages that only a board has."""
    if spec in BACKENDS:
        return open_simulator(spec, config, dram_latency)
    if spec == "pynq":
        from tilewright.runtime.drivers.pynq import PynqDevice

        return PynqDevice(config)
    if spec == "uio":
        from tilewright.runtime.drivers.uio import UioDevice

        return UioDevice(config)
    if spec.startswith("serial:") and (port := spec.removeprefix("serial:")):
        from tilewright.runtime.drivers.serial import SerialDevice

        return SerialDevice(port, replace(config, cores=1, ports=1))
    raise DeviceError(
        f"unknown device {spec!r:.80}; use pynq, uio, serial:PORT, a URL like ws://HOST:PORT, "
        f"or a simulator ({', '.join(BACKENDS)})"
    )
