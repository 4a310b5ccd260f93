"""Checks the logits that `classify --save` wrote against PyTorch's on the same input."""

import argparse
import sys
import time
from collections.abc import Callable

import torch
from safetensors.torch import load_file
from torch.nn import functional

TOLERANCE = 1e-3
EPSILON = 1e-5
STATISTICS = ["running_mean", "running_var", "weight", "bias"]

Weights = dict[str, torch.Tensor]
# Takes an image, the names of a convolution and of its batch norm, and a stride.
Layer = Callable[[torch.Tensor, str, str, int], torch.Tensor]


def as_trained(weights: Weights) -> Layer:
    def layer(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
        weight = weights[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in STATISTICS))

    return layer


def folded(weights: Weights, order: torch.memory_format) -> Layer:
    """Each batch norm is folded into its convolution by the first call."""
    filters: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
        if conv not in filters:
            mean, variance, gain, shift = (weights[f"{norm}.{name}"] for name in STATISTICS)
            scale = gain / (variance + EPSILON).sqrt()
            weight = weights[f"{conv}.weight"] * scale.view(-1, 1, 1, 1)
            filters[conv] = weight.contiguous(memory_format=order), shift - mean * scale
        weight, bias = filters[conv]
        return functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    return layer


def resnet18(weights: Weights, layer: Layer, x: torch.Tensor) -> torch.Tensor:
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        hidden = layer(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu_()
        if halves:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = layer(hidden, f"{block}.conv2", f"{block}.bn2", 1).add_(x).relu_()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def race(weights: Weights, x: torch.Tensor, expected: torch.Tensor) -> None:
    """Prints the milliseconds of one pass for each line of input: 0 channels-last, 1 first."""
    orders = torch.channels_last, torch.contiguous_format
    sides = [(folded(weights, order), x.contiguous(memory_format=order)) for order in orders]
    for side in sides:
        torch.testing.assert_close(resnet18(weights, *side), expected, rtol=0, atol=TOLERANCE)
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        resnet18(weights, *sides[int(line)])
        print(1e3 * (time.perf_counter() - start), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model.safetensors that classify named")
    parser.add_argument("saved", help="the file that classify --save wrote")
    parser.add_argument("--race", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    saved, weights = load_file(args.saved), load_file(args.model)
    expected = resnet18(weights, as_trained(weights), saved["input"])
    difference = float((saved["logits"] - expected).abs().max())
    print(f"PyTorch's top five: {expected[0].topk(5).indices.tolist()}")
    print(f"the logits differ by at most {difference:.1e}; the limit is {TOLERANCE:.0e}")
    if not difference <= TOLERANCE:
        return 1
    if args.race:
        race(weights, saved["input"], expected)
    return 0


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
