"""PyTorch's answers for sampling."""

from cases import Case, case, eighths, write
from torch.nn import functional


def grid_sample(rank: int, padding_mode: str, align_corners: bool) -> Case:
    x = eighths(1, 2, *[2, 3, 4][-rank:])
    grid = eighths(1, *[1, 2, 5][-rank:], rank) ** 3 / 2
    y = functional.grid_sample(x, grid, "bilinear", padding_mode, align_corners)
    options = {"padding_mode": padding_mode, "align_corners": align_corners}
    return case("grid_sample", options, input=x, grid=grid, output=y)


if __name__ == "__main__":
    write(
        [
            grid_sample(rank, padding_mode, align_corners)
            for rank in (2, 3)
            for padding_mode in ("zeros", "border", "reflection")
            for align_corners in (False, True)
        ]
    )
