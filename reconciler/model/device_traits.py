"""What a device selector can see of a device."""

from typing import NamedTuple


class Version(NamedTuple):
    """The value of an attribute of type version."""

    text: str


class Traits(NamedTuple):
    """All that a selector sees of a device.

    Names are fully qualified, as in "domain/name", and sorted. Python holds that True == 1 and a selector
    does not, so a cache that is keyed by attributes needs their types too.
    """

    driver: str
    attributes: tuple[tuple[str, bool | int | str | Version], ...]
    # Each quantity is in thousandths.
    capacity: tuple[tuple[str, int], ...]
    # This is the device's allowMultipleAllocations.
    shareable: bool = False
