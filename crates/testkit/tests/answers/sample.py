"""PyTorch's answers for sampling, with the gradients for a random `grad_output`."""

import torch
from cases import Case, case, eighths, write
from torch.nn import functional

MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


def with_gradients(op: str, options: Case, output: torch.Tensor, **inputs: torch.Tensor) -> Case:
    grad_output = eighths(*output.shape)
    gradients = torch.autograd.grad(output, list(inputs.values()), grad_output)
    named = {f"grad_{role}": gradient for role, gradient in zip(inputs, gradients, strict=True)}
    return case(op, options, **inputs, output=output, grad_output=grad_output, **named)


def grid_sample(rank: int, mode: str, padding_mode: str, align_corners: bool) -> Case:
    x = eighths(1, 1, *[2, 3, 4][-rank:]).requires_grad_()
    grid = (eighths(1, *[1, 2, 5][-rank:], rank) ** 3 / 2).requires_grad_()
    y = functional.grid_sample(x, grid, MODES[mode], padding_mode, align_corners)
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return with_gradients("grid_sample", options, y, input=x, grid=grid)


def affine_grid(size: list[int], align_corners: bool) -> Case:
    theta = eighths(2, len(size), len(size) + 1).requires_grad_()
    grid = functional.affine_grid(theta, [2, 1, *size], align_corners)
    options = {"output_size": size, "align_corners": align_corners}
    return with_gradients("affine_grid", options, grid, theta=theta)


if __name__ == "__main__":
    samples = [
        grid_sample(rank, mode, padding_mode, align_corners)
        for rank in (2, 3)
        for mode in MODES
        if (rank, mode) != (3, "cubic")  # PyTorch has none.
        for padding_mode in ("zeros", "border", "reflection")
        for align_corners in (False, True)
    ]
    grids = [affine_grid(size, align) for size in ([2, 3], [3, 1, 2]) for align in (False, True)]
    write(samples + grids)
