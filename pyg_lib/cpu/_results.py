import torch
from torch import Tensor


class Results(list[Tensor]):
    """Tensors whose size only a kernel finds out: `Results` in results.h."""

    def add(self, length: int) -> int:
        self.append(torch.empty(length, dtype=torch.int64, device="cpu"))
        return self[-1].data_ptr()
