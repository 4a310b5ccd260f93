"""PyTorch's answers for resizing and for padding, with the gradients for a random `grad_output`."""

from cases import Case, eighths, write
from sample import with_gradients
from torch.nn import functional

MODES = {
    "Nearest": "nearest",
    "NearestExact": "nearest-exact",
    "Linear": "bilinear",
    "Cubic": "bicubic",
    "Lanczos": "lanczos",
}


def resize(mode: str, by_scale: bool, align_corners: bool, antialias: bool) -> Case:
    x = eighths(1, 1, 3, 7).requires_grad_()
    size, scale = (None, [1.7, 0.45]) if by_scale else ([5, 3], None)
    aligned = None if mode.startswith("Nearest") else align_corners
    y = functional.interpolate(x, size, scale, MODES[mode], aligned, antialias=antialias)
    options = {
        "mode": mode,
        "size": size,
        "scale": scale,
        "align_corners": align_corners,
        "antialias": antialias,
    }
    return with_gradients("resize", options, y, input=x)


def pad(mode: str) -> Case:
    x = eighths(1, 1, 3, 4).requires_grad_()
    y = functional.pad(x, [3, 2, 1, 2], "constant" if mode == "Zeros" else mode.lower())
    return with_gradients("pad", {"mode": mode, "padding": [[1, 2], [3, 2]]}, y, input=x)


if __name__ == "__main__":
    resizes = [
        resize(mode, by_scale, align_corners, antialias)
        for mode in MODES
        for by_scale in (False, True)
        for align_corners, antialias in [(False, False), (True, False), (False, True)]
        if not (mode.startswith("Nearest") and (align_corners or antialias))
        if mode != "Lanczos" or antialias
    ]
    write(resizes + [pad(mode) for mode in ("Zeros", "Reflect", "Replicate", "Circular")])
