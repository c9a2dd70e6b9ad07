"""The errors that users can cause. The command line prints each as one message."""


class TilewrightError(Exception):
    """Base class. The message names the cause and, where there is one, the fix."""


class ArgumentError(TilewrightError, TypeError):
    """A public function was called with the wrong arguments, or with the wrong type for one."""


class ConfigError(TilewrightError):
    """An accelerator description is malformed or impossible."""


class ModelError(TilewrightError):
    """A model file is damaged, or asks for something unsupported."""


class InputError(TilewrightError):
    """Input or calibration data does not suit the model."""


class StreamError(TilewrightError):
    """An instruction stream cannot be encoded, or is unsafe to run."""


class ToolError(TilewrightError):
    """An outside tool or optional package is missing, or failed."""


class DeviceError(TilewrightError):
    """A board is missing, in use, badly set up, or does not answer."""


class TilewrightWarning(UserWarning):
    """The work goes on, but its result may not be the one that was meant."""
