"""The exceptions for input that the user can correct."""


class InputError(ValueError):
    """An invalid setting, file or array. The message names the parameter and its value."""


class UnavailableError(InputError):
    """A method requires a package or pretrained weights that are not available."""
