"""The example's three models in eager PyTorch, for `--torch`.

usage: models.py MODEL NUMBERS

NUMBERS holds the f32 values from which the Rust side draws its parameters and inputs. Drawing them
in the same order gives the same model. It prints a `Measurement` of measure.rs.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]
Step = Callable[[], list[Tensor]]

WARM_UPS, TIMED, SLOPE = 2, 5, 0.1


class Numbers:
    def __init__(self, path: Path) -> None:
        self.left = torch.from_file(str(path), size=path.stat().st_size // 4, dtype=torch.float32)
        self.parameters: list[Tensor] = []

    def uniform(self, shape: list[int], bound: float = 1.0) -> Tensor:
        drawn, self.left = self.left[: math.prod(shape)], self.left[math.prod(shape) :]
        values = ((drawn * 2 - 1) * bound).view(shape)
        # The faster layout for PyTorch too.
        return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values

    def parameter(self, *shape: int) -> Tensor:
        if len(shape) == 1:
            self.parameters.append(self.uniform([*shape], 0.1) + 0.2)
        else:
            self.parameters.append(self.uniform([*shape], math.prod(shape[1:]) ** -0.5))
        return self.parameters[-1]

    def conv(self, inputs: int, outputs: int, *kernel: int, dilation: int = 1) -> Layer:
        weight, bias = self.parameter(outputs, inputs, *kernel), self.parameter(outputs)
        conv = functional.conv1d if len(kernel) == 1 else functional.conv2d
        return lambda x: conv(x, weight, bias, 1, kernel[0] // 2 * dilation, dilation)

    def upsampling(self, inputs: int, stride: int, *kernel: int) -> Layer:
        weight, bias = self.parameter(inputs, inputs // 2, *kernel), self.parameter(inputs // 2)
        conv = functional.conv_transpose1d if len(kernel) == 1 else functional.conv_transpose2d
        return lambda x: conv(x, weight, bias, stride, (kernel[0] - stride) // 2)


def resnet18(numbers: Numbers) -> Step:
    def normalised(inputs: int, outputs: int, kernel: int, stride: int) -> Layer:
        weight = numbers.parameter(outputs, inputs, kernel, kernel)
        gamma, beta, mean, variance = (numbers.parameter(outputs) for _ in range(4))
        return lambda x: functional.batch_norm(
            functional.conv2d(x, weight, None, stride, kernel // 2), mean, variance, gamma, beta
        )

    def block(inputs: int, outputs: int) -> Layer:
        stride = outputs // inputs
        first, second = normalised(inputs, outputs, 3, stride), normalised(outputs, outputs, 3, 1)
        shortcut = normalised(inputs, outputs, 1, stride) if stride > 1 else None
        return lambda x: (second(first(x).relu_()) + (shortcut(x) if shortcut else x)).relu_()

    stem = normalised(3, 64, 7, 2)
    blocks = [block(*pair) for pair in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])]
    weight, bias = numbers.parameter(512, 1000), numbers.parameter(1000)
    picture = numbers.uniform([1, 3, 224, 224])

    def step() -> list[Tensor]:
        x = functional.max_pool2d(stem(picture).relu_(), 3, 2, 1)
        for layer in blocks:
            x = layer(x)
        return [x.mean((2, 3)) @ weight + bias]

    return step


def unet(numbers: Numbers) -> Step:
    def pair(inputs: int, width: int) -> Layer:
        first, second = numbers.conv(inputs, width, 3, 3), numbers.conv(width, width, 3, 3)
        return lambda x: second(first(x).relu_()).relu_()

    levels = [
        (pair(inputs, width), numbers.upsampling(2 * width, 2, 2, 2), pair(2 * width, width))
        for inputs, width in [(3, 16), (16, 32)]
    ]
    bottom, head = pair(32, 64), numbers.conv(16, 2, 1, 1)
    pictures, wanted = (numbers.uniform([2, channels, 64, 64]) for channels in (3, 2))
    parameters = [parameter.requires_grad_() for parameter in numbers.parameters]

    def step() -> list[Tensor]:
        x, skips = pictures, []
        for encode, _, _ in levels:
            skips.append(encode(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = bottom(x)
        for _, upsample, decode in reversed(levels):
            x = decode(torch.cat([skips.pop(), upsample(x)], 1))
        output = head(x)
        loss = functional.mse_loss(output, wanted)
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=1e-3)
        return [loss, output, *gradients]

    return step


def vocoder(numbers: Numbers) -> Step:
    def stage(inputs: int, stride: int) -> tuple[Layer, list[Layer]]:
        upsample, width = numbers.upsampling(inputs, stride, 2 * stride), inputs // 2
        return upsample, [numbers.conv(width, width, 3), numbers.conv(width, width, 7, dilation=3)]

    first = numbers.conv(80, 256, 7)
    stages = [stage(256, 8), stage(128, 8), stage(64, 4)]
    last, frames = numbers.conv(32, 1, 7), numbers.uniform([1, 80, 32])

    def step() -> list[Tensor]:
        x = first(frames)
        for upsample, residuals in stages:
            x = upsample(functional.leaky_relu(x, SLOPE))
            for layer in residuals:
                x = layer(functional.leaky_relu(x, SLOPE)) + x
        return [last(functional.leaky_relu(x, SLOPE)).tanh()]

    return step


def timed(step: Step) -> tuple[int, list[Tensor]]:
    start = time.perf_counter_ns()
    results = step()
    return time.perf_counter_ns() - start, results


def duration(nanoseconds: int) -> dict[str, int]:
    return {"secs": nanoseconds // 10**9, "nanos": nanoseconds % 10**9}


def main() -> None:
    model = {"resnet18": resnet18, "unet": unet, "vocoder": vocoder}[sys.argv[1]]
    step = model(Numbers(Path(sys.argv[2])))
    first, results = timed(step)
    steady = statistics.median_low([timed(step)[0] for _ in range(WARM_UPS + TIMED)][WARM_UPS:])
    values = [result.detach().flatten().tolist() for result in results]
    print(json.dumps({"first": duration(first), "steady": duration(steady), "results": values}))


if __name__ == "__main__":
    main()
