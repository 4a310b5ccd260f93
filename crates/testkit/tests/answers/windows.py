"""PyTorch's answers for pools and columns."""

from collections.abc import Callable

import torch
from cases import Case, case, eighths, write
from torch.nn import functional

KERNEL = [2, 3, 2]
SLIDE: Case = {"stride": [1, 2, 2], "padding": [0, 1, 1], "ceil_mode": True}
UNDILATED: Case = {"kernel": KERNEL, "dilation": [1, 1, 1], **SLIDE}
COLUMNS: Case = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
COLUMN_OPTIONS: Case = {"kernel": [3, 2], **COLUMNS}


def differentiated(
    op: str,
    options: Case,
    x: torch.Tensor,
    forward: Callable[[torch.Tensor], torch.Tensor],
    **more: torch.Tensor,
) -> Case:
    y = forward(x.requires_grad_())
    gradient = eighths(*y.shape)
    (grad_input,) = torch.autograd.grad(y, x, gradient)
    return case(op, options, input=x, output=y, grad_output=gradient, grad_input=grad_input, **more)


def max_pool(op: str, options: Case, pool: Callable[..., tuple[torch.Tensor, ...]]) -> Case:
    x = eighths(1, 2, 3, 4, 6)
    return differentiated(op, options, x, lambda x: pool(x)[0], indices=pool(x)[1])


def avg_pool(count_include_pad: bool, divisor: int | None) -> Case:
    counting: Case = {"count_include_pad": count_include_pad, "divisor_override": divisor}
    return differentiated(
        "avg_pool",
        UNDILATED | counting,
        eighths(1, 1, 3, 4, 5),
        lambda x: functional.avg_pool3d(x, KERNEL, **SLIDE, **counting),
    )


def max_unpool() -> Case:
    indices = torch.tensor([[[[7, 0], [3, 11]], [[2, 9], [4, 1]]]])
    return differentiated(
        "max_unpool",
        {},
        eighths(1, 2, 2, 2),
        lambda x: functional.max_unpool2d(x, indices, 2, output_size=[3, 4]),
        indices=indices,
    )


def unfold(x: torch.Tensor) -> torch.Tensor:
    return functional.unfold(x, [3, 2], **COLUMNS)


def im2col(x: torch.Tensor) -> torch.Tensor:
    return unfold(x).unflatten(1, (2, 6)).permute(0, 3, 2, 1).reshape(-1, 12)


def all_cases() -> list[Case]:
    dilation: Case = {"dilation": [1, 1, 2]}
    size = [2, 5, 4]
    return [
        max_pool(
            "max_pool",
            UNDILATED | dilation,
            lambda x: functional.max_pool3d(x, KERNEL, return_indices=True, **SLIDE, **dilation),
        ),
        max_pool(
            "adaptive_max_pool",
            {"output_size": size},
            lambda x: functional.adaptive_max_pool3d(x, size, return_indices=True),
        ),
        avg_pool(count_include_pad=True, divisor=None),
        avg_pool(count_include_pad=False, divisor=None),
        avg_pool(count_include_pad=True, divisor=5),
        differentiated(
            "adaptive_avg_pool",
            {"output_size": size, "count_include_pad": False, "divisor_override": None},
            eighths(1, 1, 3, 4, 6),
            lambda x: functional.adaptive_avg_pool3d(x, size),
        ),
        differentiated(
            "lp_pool",
            UNDILATED | {"padding": [0, 0, 0], "ceil_mode": False, "p": 3},
            eighths(1, 1, 3, 5, 4),
            lambda x: functional.lp_pool3d(x.abs(), 3, KERNEL, SLIDE["stride"]),
        ),
        max_unpool(),
        differentiated("unfold", COLUMN_OPTIONS, eighths(2, 2, 3, 4), unfold),
        differentiated("im2col", COLUMN_OPTIONS, eighths(2, 2, 3, 4), im2col),
    ]


if __name__ == "__main__":
    write(all_cases())
