import torch


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether someone would miss a call of `module` that a fused kernel replaced."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
