"""Checks the logits that `classify --save` wrote against PyTorch's on the same input."""

import argparse
import sys

import torch
from safetensors.torch import load_file
from torch.nn import functional

TOLERANCE = 1e-3


def resnet18(weights: dict[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """The network as it was trained, with nothing folded or fused."""

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
        weight = weights[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        names = ["running_mean", "running_var", "weight", "bias"]
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        hidden = layer(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        if halves:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (layer(hidden, f"{block}.conv2", f"{block}.bn2", 1) + x).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model.safetensors that classify named")
    parser.add_argument("saved", help="the file that classify --save wrote")
    args = parser.parse_args()
    saved = load_file(args.saved)
    expected = resnet18(load_file(args.model), saved["input"])
    difference = float((saved["logits"] - expected).abs().max())
    print(f"PyTorch's top five: {expected[0].topk(5).indices.tolist()}")
    print(f"the logits differ by at most {difference:.1e}; the limit is {TOLERANCE:.0e}")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
