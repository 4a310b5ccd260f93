"""Times layers through PyTorch for `cargo xtask bench --peer torch`.

It reads a task's folder from each line of standard input. `xtask/src/bench/peer/task.rs` says
what the folder holds. It needs PyTorch, and torchvision for deformable convolution.
"""

import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch.nn import functional

Options = dict[str, Any]
Tensors = dict[str, torch.Tensor]
Layer = Callable[[Tensors], torch.Tensor]
Call = Callable[[], Tensors]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i32": torch.int32}
GRAPH_CALLS = 16
MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
PARAMETERS = {
    "leaky_relu": ["negative_slope"],
    "elu": ["alpha"],
    "hardtanh": ["min_val", "max_val"],
}


class Lacks(Exception):
    """PyTorch has no such operator."""


def of_rank(name: str, image: torch.Tensor) -> Any:
    return getattr(functional, f"{name}{image.dim() - 2}d")


def even_padding(options: Options) -> list[int] | None:
    pairs = options["padding"]
    return [before for before, _ in pairs] if all(a == b for a, b in pairs) else None


def padded(x: torch.Tensor, options: Options, fill: float) -> tuple[torch.Tensor, Any]:
    """The input and the padding to hand on. Uneven padding takes a copy, as it would for a user."""
    if (even := even_padding(options)) is not None:
        return x, even
    widths = [width for pair in reversed(options["padding"]) for width in pair]
    return functional.pad(x, widths, value=fill), 0


def padded_in_modes(x: torch.Tensor, options: Options) -> tuple[torch.Tensor, Any]:
    """As `padded`, for a convolution. Each mode but zeros takes a copy, as in PyTorch's layers."""
    pairs, modes = options["padding"], options.get("padding_mode") or "zeros"
    modes = [modes] * len(pairs) if isinstance(modes, str) else modes

    def pairs_of(mode: str) -> list[list[int]]:
        return [pair if own == mode else [0, 0] for pair, own in zip(pairs, modes, strict=True)]

    for mode in sorted(set(modes) - {"zeros"}):
        x = functional.pad(x, [width for pair in reversed(pairs_of(mode)) for width in pair], mode)
    return padded(x, {"padding": pairs_of("zeros")}, 0.0)


def only_even(options: Options) -> list[int]:
    if (even := even_padding(options)) is None:
        raise Lacks(f"{options['op']} with uneven padding")
    return even


def convolve(o: Options, t: Tensors) -> torch.Tensor:
    weight, bias = t["weight"], t.get("bias")
    if o["op"] == "conv":
        x, padding = padded_in_modes(t["input"], o)
        y = of_rank("conv", x)(x, weight, bias, o["stride"], padding, o["dilation"], o["groups"])
    else:
        window = o["stride"], only_even(o), o["output_padding"], o["groups"], o["dilation"]
        y = of_rank("conv_transpose", weight)(t["input"], weight, bias, *window)
    y = y + t["residual"] if "residual" in t else y
    if not o.get("activation"):
        return y
    spelt: str = o["activation"]
    name = {"hard_swish": "hardswish", "clamp": "hardtanh"}.get(spelt, spelt)
    return getattr(functional, name)(
        y, **{key: o[key] for key in PARAMETERS.get(name, []) if key in o}
    )


def deform(o: Options, t: Tensors) -> torch.Tensor:
    from torchvision.ops import deform_conv2d

    x, offset = t["input"], t["offset"]
    if x.dim() != 4:
        raise Lacks(f"{o['op']} in {x.dim() - 2}D")
    # As in `sample`, all operands must have one type.
    cast = {
        role: t[role].to(offset.dtype) for role in ("input", "weight", "mask", "bias") if role in t
    }
    window = {"stride": o["stride"], "padding": only_even(o), "dilation": o["dilation"]}
    output: torch.Tensor = deform_conv2d(offset=offset, **cast, **window)
    return output.to(x.dtype)


def pool(o: Options, t: Tensors) -> torch.Tensor:
    x, op = t["input"], o["op"]
    function = of_rank(op, x)
    if op.startswith("adaptive"):
        return function(x, o["output_size"])
    if op == "max_pool":
        x, padding = padded(x, o, -math.inf)
        return function(x, o["kernel"], o["stride"], padding, o["dilation"], o["ceil_mode"])
    if op != "avg_pool" or max(o["dilation"]) > 1 or (o["divisor"] and x.dim() == 3):
        raise Lacks(f"{op} with these options")
    divisor = [o["divisor"]] if o["divisor"] else []
    window = o["kernel"], o["stride"], only_even(o), o["ceil_mode"], o["count_include_pad"]
    return function(x, *window, *divisor)


def columns(o: Options, t: Tensors) -> torch.Tensor:
    if o["op"] not in ("unfold", "fold") or len(o["kernel"]) != 2:
        raise Lacks(f"{o['op']} in {len(o['kernel'])}D")
    window = o["kernel"], o["dilation"], only_even(o), o["stride"]
    if o["op"] == "unfold":
        return functional.unfold(t["input"], *window)
    return functional.fold(t["input"], o["output_size"], *window)


def affine_grid(o: Options, t: Tensors) -> torch.Tensor:
    size = [t["theta"].shape[0], 1, *o["output_size"]]
    return functional.affine_grid(t["theta"], size, o["align_corners"])


def sample(o: Options, t: Tensors) -> torch.Tensor:
    x = t["input"]
    if o["op"] == "flow_sample" or (o["mode"], x.dim()) == ("cubic", 5):
        raise Lacks(f"{o['mode']} {o['op']} in {x.dim() - 2}D")
    grid = t["grid"] if "grid" in t else affine_grid(o, t)
    # Both operands must have one type. `without_casts` gives a timed call operands that do.
    modes = MODES[o["mode"]], o["padding_mode"], o["align_corners"]
    return functional.grid_sample(x.to(grid.dtype), grid, *modes).to(x.dtype)


def resize(o: Options, t: Tensors) -> torch.Tensor:
    x, mode = t["input"], (o.get("mode") or "nearest").replace("_", "-")
    rank, antialias = x.dim() - 2, bool(o.get("antialias"))
    size, scale = o.get("output_size"), o.get("scale")
    if mode.startswith("nearest"):
        return functional.interpolate(x, size, scale, mode)
    if "lanczos" in mode:
        if rank != 2 or not antialias or o.get("align_corners") or x.device.type != "cpu":
            raise Lacks("Lanczos, except in 2D on the processor, antialiased and with no alignment")
        return functional.interpolate(x, size, scale, "lanczos", antialias=True)
    if rank != 2 and (antialias or "cubic" in mode):
        raise Lacks(f"this resize in {rank}D")
    mode = "bicubic" if "cubic" in mode else ["linear", "bilinear", "trilinear"][rank - 1]
    return functional.interpolate(x, size, scale, mode, o.get("align_corners"), antialias=antialias)


def layer_of(options: Options) -> Layer:
    families = {
        "deform": deform,
        "conv": convolve,
        "pool": pool,
        "sample": sample,
        "affine_grid": affine_grid,
        "resize": resize,
    }
    family = next((run for word, run in families.items() if word in options["op"]), columns)
    return lambda tensors: family(options, tensors)


def load(folder: Path, role: str, stored: Options, device: str) -> torch.Tensor:
    count, dtype = math.prod(stored["shape"]), DTYPES[stored["dtype"]]
    values = torch.from_file(str(folder / role), size=count, dtype=dtype).to(device, copy=True)
    values = values.view(stored["shape"])
    return values.movedim(-1, 1) if stored["channels_last"] else values


def save(path: Path, tensor: torch.Tensor) -> None:
    file = torch.from_file(str(path), shared=True, size=tensor.numel(), dtype=torch.float32)
    file.copy_(tensor.detach().flatten())


def seconds(call: Callable[[], object], count: int, device: str) -> float:
    """For each of `count` calls, queued back to back, until the device has finished them."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def steady_micros(call: Callable[[], object], device: str) -> float:
    count = int(min(max(0.05 / seconds(call, 1, device), 1), 1000))
    return statistics.median(seconds(call, count, device) for _ in range(5)) * 1e6


def device_micros(call: Call, sets: int) -> float | None:
    """Of calls that are replayed from a graph, which leaves out Python and the autograd engine."""
    graph, count = torch.cuda.CUDAGraph(), math.ceil(GRAPH_CALLS / sets) * sets
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            for _ in range(count):
                call()
    except RuntimeError:
        # Some operators wait for the device, which a capture forbids. The row keeps its wall time.
        return None
    return steady_micros(graph.replay, "cuda") / count


def call_of(task: Options, layer: Layer, tensors: Tensors) -> Call:
    if task["pass"] == "forward":
        return lambda: {"output": layer(tensors)}
    leaves = [tensors[role.removeprefix("grad_")].requires_grad_() for role in task["results"]]
    output = layer(tensors)

    def backward() -> Tensors:
        gradients = torch.autograd.grad(output, leaves, tensors["grad_output"], retain_graph=True)
        return dict(zip(task["results"], gradients, strict=True))

    return backward


def without_casts(tensors: Tensors) -> Tensors:
    """A copy whose points have the image's type. That is PyTorch's fastest way, and too coarse to compare."""
    points = {"grid", "theta", "offset"} if "input" in tensors else set()
    return {
        role: tensor.detach().to(tensors["input"].dtype if role in points else tensor.dtype).clone()
        for role, tensor in tensors.items()
    }


def run(folder: Path, task: Options, device: str) -> Options:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = task["tf32"]
    tensors = {
        role: load(folder, role, stored, device) for role, stored in task["operands"].items()
    }
    layer = layer_of(task["options"])
    try:
        if task["compiled"]:
            # Raises `Lacks` here, where the compiler cannot wrap it.
            layer(tensors)
            torch.compiler.reset()
            layer = torch.compile(layer, dynamic=False)
        exact = call_of(task, layer, tensors)
        first = seconds(exact, 1, device)
    except Lacks as missing:
        return {"lacks": str(missing)}
    for role, result in exact().items():
        save(folder / role, result)

    sets = task["sets"]
    calls = itertools.cycle([call_of(task, layer, without_casts(tensors)) for _ in range(sets)])

    def call() -> Tensors:
        return next(calls)()

    seconds(call, sets, device)
    times: Options = {"micros": steady_micros(call, device), "first_micros": first * 1e6}
    if device == "cuda" and not task["compiled"]:
        times["device_micros"] = device_micros(call, sets)
    return {"timed": times}


def answer(folder: Path) -> Options:
    task = json.loads((folder / "task.json").read_text())
    if not task["hardware"]:
        return run(folder, task, "cpu")
    # A backward pass runs on its forward pass's stream, and the default one cannot be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        return run(folder, task, "cuda")


def main() -> None:
    torch.backends.cudnn.benchmark = True
    # A compiled backward pass could otherwise run only once.
    torch._functorch.config.donated_buffer = False
    print("reply", flush=True)
    for line in sys.stdin:
        print("reply", json.dumps(answer(Path(line.rstrip("\n")))), flush=True)


if __name__ == "__main__":
    main()
