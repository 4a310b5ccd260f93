"""PyTorch's answers for both convolutions."""

from cases import Case, case, eighths, write
from torch.nn import functional


def convolutions() -> list[Case]:
    window: Case = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2], "groups": 2}
    x, w, b = eighths(2, 4, 4, 3), eighths(6, 2, 3, 2), eighths(6)
    y = functional.conv2d(x, w, b, **window)
    plain = case("conv", {"kernel": [3, 2], **window}, input=x, weight=w, bias=b, output=y)

    window |= {"stride": [3, 2], "padding": [1, 0], "output_padding": [2, 1]}
    x, w, b = eighths(1, 4, 2, 3), eighths(4, 3, 2, 2), eighths(6)
    y = functional.conv_transpose2d(x, w, b, **window)
    options = {"kernel": [2, 2], **window}
    return [plain, case("conv_transpose", options, input=x, weight=w, bias=b, output=y)]


if __name__ == "__main__":
    write(convolutions())
