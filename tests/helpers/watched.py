"""A simulated device that a test can watch, and make fail."""

from tilewright.isa.formats import Fault
from tilewright.runtime.backend import DeviceFault
from tilewright.sim.devices import open_simulator


class Watched:
    """A device with one memory. It counts the host's bytes, and can fail after a stream has run."""

    def __init__(self, config):
        self._device = open_simulator("model", config)
        self.config, self.moved, self.failing = config, 0, None

    def allocate(self, constants, data_bytes):
        self._memory = self._device.allocate(constants, data_bytes)
        return self

    def write(self, offset, content):
        self.moved += len(content)
        self._memory.write(offset, content)

    def read(self, offset, size):
        self.moved += size
        return self._memory.read(offset, size)

    def execute(self, offset, size):
        profile = self._memory.execute(offset, size)
        if self.failing is not None:
            self.failing -= 1
            if self.failing < 0:
                self.failing = None
                raise DeviceFault(Fault.BUS_ERROR, 0)
        return profile

    def spread(self, *arguments):
        return self._memory.spread(*arguments)

    def close(self):
        self._memory.close()
