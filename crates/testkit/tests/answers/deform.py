"""torchvision's answers for deformable convolution, with the gradients for a random `grad_output`."""

from cases import Case, eighths, write
from sample import with_gradients
from torchvision.ops import deform_conv2d


def deformable(groups: int, offset_groups: int, has_mask: bool) -> Case:
    window = {"stride": [1, 2], "padding": [1, 0], "dilation": [2, 1]}
    operands = {
        "input": eighths(1, 4, 3, 5),
        # Never on a whole pixel, where torchvision's slope at the edge is its own.
        "offset": eighths(1, offset_groups * 12, 3, 2) + 1 / 16,
        "weight": eighths(2, 4 // groups, 2, 3),
    }
    if has_mask:
        operands["mask"] = eighths(1, offset_groups * 6, 3, 2)
    for operand in operands.values():
        operand.requires_grad_()
    options = {"kernel": [2, 3], "groups": groups, **window}
    return with_gradients("deform_conv", options, deform_conv2d(**operands, **window), **operands)


if __name__ == "__main__":
    write([deformable(1, 2, True), deformable(2, 1, False)])
