"""PyTorch's answers for both convolutions."""

import torch
from cases import Case, case, eighths, write
from torch.nn import functional


def convolution(op: str, window: Case, x: torch.Tensor, w: torch.Tensor) -> Case:
    operands = {"input": x, "weight": w, "bias": eighths(6)}
    leaves = [operand.requires_grad_() for operand in operands.values()]
    y = getattr(functional, f"{op}2d")(*leaves, **window)
    gradient = eighths(*y.shape)
    roles = [f"grad_{role}" for role in operands]
    gradients = dict(zip(roles, torch.autograd.grad(y, leaves, gradient)))
    options = {"kernel": list(w.shape[2:]), **window}
    return case(op, options, **operands, output=y, grad_output=gradient, **gradients)


if __name__ == "__main__":
    plain: Case = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2], "groups": 2}
    transposed = plain | {"stride": [3, 2], "padding": [1, 0], "output_padding": [2, 1]}
    write(
        [
            convolution("conv", plain, eighths(2, 4, 4, 3), eighths(6, 2, 3, 2)),
            convolution("conv_transpose", transposed, eighths(1, 4, 2, 3), eighths(4, 3, 2, 2)),
        ]
    )
