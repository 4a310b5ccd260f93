"""Writes PyTorch's float64 answers to a few small problems, which pin the references to its meaning.

usage: python pytorch_answers.py > pytorch_answers.json
"""

import json
from typing import Any

import torch
from torch.nn import functional

Case = dict[str, Any]
RANDOM = torch.Generator().manual_seed(0)


def eighths(*shape: int) -> torch.Tensor:
    return torch.randint(-16, 17, shape, generator=RANDOM).double() / 8


def case(op: str, options: Case, **tensors: torch.Tensor) -> Case:
    stored = {
        role: {"shape": list(tensor.shape), "values": tensor.flatten().tolist()}
        for role, tensor in tensors.items()
    }
    return {"op": op, **options, "tensors": stored}


def convolutions() -> list[Case]:
    window = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2], "groups": 2}
    x, w, b = eighths(2, 4, 4, 3), eighths(6, 2, 3, 2), eighths(6)
    y = functional.conv2d(x, w, b, **window)
    plain = case("conv", {"kernel": [3, 2], **window}, input=x, weight=w, bias=b, output=y)

    window |= {"stride": [3, 2], "padding": [1, 0], "output_padding": [2, 1]}
    x, w, b = eighths(1, 4, 2, 3), eighths(4, 3, 2, 2), eighths(6)
    y = functional.conv_transpose2d(x, w, b, **window)
    options = {"kernel": [2, 2], **window}
    return [plain, case("conv_transpose", options, input=x, weight=w, bias=b, output=y)]


def max_pool() -> Case:
    window = {"stride": [1, 2, 2], "padding": [0, 1, 1], "dilation": [1, 1, 2], "ceil_mode": True}
    x = eighths(1, 2, 3, 4, 6).requires_grad_()
    y, indices = functional.max_pool3d(x, [2, 3, 2], return_indices=True, **window)
    gradient = eighths(*y.shape)
    (grad_input,) = torch.autograd.grad(y, x, gradient)
    tensors = {"output": y, "indices": indices, "grad_output": gradient, "grad_input": grad_input}
    return case("max_pool", {"kernel": [2, 3, 2], **window}, input=x, **tensors)


def im2col() -> Case:
    window = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    x = eighths(2, 2, 3, 4)
    columns = functional.unfold(x, [3, 2], **window).unflatten(1, (2, 6))
    matrix = columns.permute(0, 3, 2, 1).reshape(-1, 12)
    return case("im2col", {"kernel": [3, 2], **window}, input=x, output=matrix)


def grid_sample(rank: int, padding_mode: str, align_corners: bool) -> Case:
    x = eighths(1, 2, *[2, 3, 4][-rank:])
    grid = eighths(1, *[1, 2, 5][-rank:], rank) ** 3 / 2
    y = functional.grid_sample(x, grid, "bilinear", padding_mode, align_corners)
    options = {"padding_mode": padding_mode, "align_corners": align_corners}
    return case("grid_sample", options, input=x, grid=grid, output=y)


def main() -> None:
    samples = [
        grid_sample(rank, padding_mode, align_corners)
        for rank in (2, 3)
        for padding_mode in ("zeros", "border", "reflection")
        for align_corners in (False, True)
    ]
    cases = [*convolutions(), max_pool(), im2col(), *samples]
    print("[\n" + ",\n".join(json.dumps(one, separators=(",", ":")) for one in cases) + "\n]")


if __name__ == "__main__":
    main()
