"""The twin of own_row.h."""

from enum import IntEnum


class OwnRow(IntEnum):
    """What query i makes of point i."""

    ORDINARY = 0
    FIRST_IF_EQUAL = 1
    """If the two are equal, NaN for NaN, the point wins every tie."""
    SKIPPED = 2
