"""What the launchers of both devices' samplers share."""

from torch import Tensor

from pyg_lib._kernels.types.graph import SIGNED_TWINS, Vector


def spell_reals(vector: Vector | None) -> tuple[Tensor | None, bool]:
    """Times or weights as the C++ class `Reals` reads them, with a flag for unsigned ones."""
    if vector is None:
        return None, False
    values = vector.values
    if values.dtype in SIGNED_TWINS:
        return values.view(SIGNED_TWINS[values.dtype]), True
    if values.is_floating_point() and values.element_size() == 1:  # No kernel knows these.
        values = values.float()
    return values.detach(), False
