"""PyTorch's answers for pools and columns."""

import torch
from cases import Case, case, eighths, write
from torch.nn import functional


def max_pool() -> Case:
    window: Case = {
        "stride": [1, 2, 2],
        "padding": [0, 1, 1],
        "dilation": [1, 1, 2],
        "ceil_mode": True,
    }
    x = eighths(1, 2, 3, 4, 6).requires_grad_()
    y, indices = functional.max_pool3d(x, [2, 3, 2], return_indices=True, **window)
    gradient = eighths(*y.shape)
    (grad_input,) = torch.autograd.grad(y, x, gradient)
    tensors = {"output": y, "indices": indices, "grad_output": gradient, "grad_input": grad_input}
    return case("max_pool", {"kernel": [2, 3, 2], **window}, input=x, **tensors)


def im2col() -> Case:
    window: Case = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    x = eighths(2, 2, 3, 4)
    columns = functional.unfold(x, [3, 2], **window).unflatten(1, (2, 6))
    matrix = columns.permute(0, 3, 2, 1).reshape(-1, 12)
    return case("im2col", {"kernel": [3, 2], **window}, input=x, output=matrix)


if __name__ == "__main__":
    write([max_pool(), im2col()])
