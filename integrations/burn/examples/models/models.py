"""The example's models in eager PyTorch and in ONNX Runtime.

usage: models.py MODEL torch|onnxruntime NUMBERS

NUMBERS holds the Rust side's parameters in the order of a state dict, and then its inputs.
This prints a `Measurement` of measure.rs.
"""

import io
import json
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models
from torchvision.models.convnext import CNBlockConfig

Step = Callable[[], Tensor]
# The first step's nanoseconds, the median step's, and every result.
Measurement = tuple[int, int, list[float]]

STEPS, WARM_UPS, SLOPE = 40, 3, 0.1


class Vocoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv1d(80, 256, 7, padding=3)])
        for width, stride in [(128, 8), (64, 8), (32, 4)]:
            self.layers.append(
                nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, stride // 2)
            )
            self.layers.append(nn.Conv1d(width, width, 3, padding=1))
            self.layers.append(nn.Conv1d(width, width, 7, padding=9, dilation=3))
        self.layers.append(nn.Conv1d(32, 1, 7, padding=3))

    def forward(self, frames: Tensor) -> Tensor:
        x = self.layers[0](frames)
        for layer in self.layers[1:]:
            y = layer(functional.leaky_relu(x, SLOPE))
            x = y + x if layer.in_channels == layer.out_channels else y
        return x.tanh()


def pair(inputs: int, width: int, stride: int) -> nn.Module:
    def layer(inputs: int, stride: int) -> list[nn.Module]:
        conv = nn.Conv3d(inputs, width, 3, stride, 1, bias=False)
        return [conv, nn.BatchNorm3d(width), nn.ReLU(inplace=True)]

    return nn.Sequential(*layer(inputs, stride), *layer(width, 1))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList([pair(1, 16, 1), pair(16, 32, 2), pair(32, 64, 2)])
        self.decoders = nn.ModuleList(
            nn.ModuleList([nn.ConvTranspose3d(2 * width, width, 2, 2), pair(2 * width, width, 1)])
            for width in (32, 16)
        )
        self.head = nn.Conv3d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            x = encoder(x)
            skips.append(x)
        for (upsample, decoder), skip in zip(self.decoders, skips[-2::-1], strict=True):
            x = decoder(torch.cat([skip, upsample(x)], 1))
        return self.head(x)


def normalised(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def resnet20() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        stride = outputs // inputs
        shortcut = normalised(inputs, outputs, 1, stride) if stride > 1 else None
        return models.resnet.BasicBlock(inputs, outputs, stride, shortcut)

    blocks = [block(*widths) for widths in pairwise([16] * 4 + [32] * 3 + [64] * 3)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(normalised(3, 16, 3, 1), nn.ReLU(inplace=True), *blocks, *head)


def convnext_atto() -> nn.Module:
    stages = [(40, 80, 2), (80, 160, 2), (160, 320, 6), (320, None, 2)]
    return models.ConvNeXt([CNBlockConfig(*stage) for stage in stages])


MODELS: dict[str, Callable[[], nn.Module]] = {
    "resnet50": models.resnet50,
    "mobilenet": models.mobilenet_v3_small,
    "convnext": convnext_atto,
    "vocoder": Vocoder,
    "unet": UNet,
    "cifar": resnet20,
}
LOSSES: dict[str, Callable[..., Tensor]] = {
    "unet": functional.mse_loss,
    "cifar": lambda scores: functional.cross_entropy(scores, torch.arange(16) % 10),
}


def load(name: str, path: str) -> tuple[nn.Module, list[Tensor]]:
    saved, model = load_file(path), MODELS[name]()
    numbers = (saved[str(number)] for number in range(len(saved)))
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.copy_(next(numbers).view(tensor.shape))
    return model.train(name in LOSSES), list(numbers)


def in_torch(name: str, path: str, is_channels_last: bool) -> Step:
    model, inputs = load(name, path)
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(inputs[0].dim())
    if is_channels_last and order:
        model = model.to(memory_format=order)
        inputs = [tensor.contiguous(memory_format=order) for tensor in inputs]
    if name not in LOSSES:
        infer: Step = torch.inference_mode()(lambda: model(*inputs))
        return infer
    # Burn's default epsilon.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-5)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = LOSSES[name](model(inputs[0]), *inputs[1:])
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def in_onnxruntime(name: str, path: str) -> Step:
    import onnxruntime

    (model, inputs), graph = load(name, path), io.BytesIO()
    torch.onnx.export(model, tuple(inputs), graph, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    return lambda: torch.from_numpy(session.run(None, {"x": inputs[0].numpy()})[0])


def measure(step: Step) -> Measurement:
    times, results = [], []
    for _ in range(STEPS):
        start = time.perf_counter_ns()
        results.append(step())
        times.append(time.perf_counter_ns() - start)
    values = [value for result in results for value in result.flatten().tolist()]
    return times[0], statistics.median_high(times[WARM_UPS:]), values


def duration(nanoseconds: int) -> dict[str, int]:
    return {"secs": nanoseconds // 10**9, "nanos": nanoseconds % 10**9}


def main() -> None:
    name, side, path = sys.argv[1:]
    if side == "torch":
        both = [measure(in_torch(name, path, is_last)) for is_last in (True, False)]
        first, steady, results = min(both, key=lambda measurement: measurement[1])
    else:
        first, steady, results = measure(in_onnxruntime(name, path))
    print(json.dumps({"first": duration(first), "steady": duration(steady), "results": results}))


if __name__ == "__main__":
    main()
