"""Times forward passes through ONNX Runtime for `cargo xtask bench --peer onnxruntime`.

It reads a task's folder from each line of standard input. `xtask/src/bench/peer/task.rs` says
what the folder holds. It needs the packages `onnx` and `onnxruntime`.

The runtime gets what a deployed model gives it: channels-first inputs, which are all that ONNX
has, and weights that it may pack before the clock starts.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from onnx import helper, numpy_helper

Options = dict[str, Any]
Arrays = dict[str, Any]

DTYPES = {"f32": numpy.float32, "f16": numpy.float16}
OPERATOR_SET = 20
IR_VERSION = 9


class Lacks(Exception):
    """ONNX has no such operator."""


def window(o: Options) -> Options:
    before, after = zip(*o["padding"], strict=True)
    return {"strides": o["stride"], "pads": [*before, *after], "dilations": o["dilation"]}


def pads_with_zeros(o: Options) -> bool:
    modes = o.get("padding_mode") or "zeros"
    return set([modes] if isinstance(modes, str) else modes) == {"zeros"}


def resize(o: Options, arrays: Arrays) -> tuple[str, list[str], Options]:
    mode, antialias = o.get("mode") or "nearest", bool(o.get("antialias"))
    if "lanczos" in mode:
        raise Lacks("Lanczos")
    centres = "align_corners" if o.get("align_corners") else "half_pixel"
    attributes = {
        "mode": next(name for name in ("nearest", "linear", "cubic") if name in mode),
        "coordinate_transformation_mode": "asymmetric" if mode == "nearest" else centres,
        "nearest_mode": "floor" if mode == "nearest" else "round_prefer_ceil",
        "antialias": antialias,
        "exclude_outside": antialias,
        "cubic_coeff_a": -0.5 if antialias else -0.75,
    }
    if o.get("scale"):
        arrays["scales"] = numpy.array([1, 1, *o["scale"]], numpy.float32)
        return "Resize", ["input", "", "scales"], attributes
    arrays["sizes"] = numpy.array([*arrays["input"].shape[:2], *o["output_size"]], numpy.int64)
    return "Resize", ["input", "", "", "sizes"], attributes


def operator(o: Options, arrays: Arrays) -> tuple[str, list[str], Options]:
    """The node's type, its inputs and its attributes. Constant inputs are added to `arrays`."""
    op = o["op"]
    if op == "resize":
        return resize(o, arrays)
    is_fused = "residual" in arrays or o.get("activation")
    if op.startswith("conv") and not is_fused and pads_with_zeros(o):
        inputs = [role for role in ("input", "weight", "bias") if role in arrays]
        attributes = window(o) | {"group": o["groups"]}
        if op == "conv":
            return "Conv", inputs, attributes
        return "ConvTranspose", inputs, attributes | {"output_padding": o["output_padding"]}
    if op in ("max_pool", "avg_pool") and not o.get("divisor"):
        attributes = window(o) | {"kernel_shape": o["kernel"], "ceil_mode": o["ceil_mode"]}
        if op == "max_pool":
            return "MaxPool", ["input"], attributes
        return "AveragePool", ["input"], attributes | {"count_include_pad": o["count_include_pad"]}
    if op == "grid_sample":
        modes = {key: o[key] for key in ("mode", "padding_mode", "align_corners")}
        return "GridSample", ["input", "grid"], modes
    if op == "fold":
        arrays.update({key: numpy.array(o[key], numpy.int64) for key in ("output_size", "kernel")})
        return "Col2Im", ["input", "output_size", "kernel"], window(o)
    raise Lacks(f"{op} with these options as one node")


def load(path: Path, stored: Options) -> Any:
    if stored["dtype"] not in DTYPES:
        raise Lacks(stored["dtype"])
    values = numpy.fromfile(path, DTYPES[stored["dtype"]]).reshape(stored["shape"])
    return numpy.moveaxis(values, -1, 1).copy() if stored["channels_last"] else values


def timed_call(options: Options, arrays: Arrays) -> Callable[[], Any]:
    kind, inputs, attributes = operator(options, arrays)
    fed = {role: arrays.pop(role) for role in ("input", "grid") if role in arrays}
    types = {role: helper.np_dtype_to_tensor_dtype(array.dtype) for role, array in fed.items()}
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, ["output"], **attributes)],
        "layer",
        [helper.make_tensor_value_info(role, types[role], fed[role].shape) for role in fed],
        [helper.make_tensor_value_info("output", types["input"], None)],
        [numpy_helper.from_array(array, role) for role, array in arrays.items()],
    )
    operators = [helper.make_opsetid("", OPERATOR_SET)]
    model = helper.make_model(graph, opset_imports=operators, ir_version=IR_VERSION)
    settings = onnxruntime.SessionOptions()
    # It has a pool of its own, which does not read this variable.
    settings.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return lambda: loaded.run(None, fed)[0]


def seconds(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def run(folder: Path) -> Options:
    task = json.loads((folder / "task.json").read_text())
    if task["pass"] != "forward":
        return {"lacks": "gradients"}
    try:
        arrays = {role: load(folder / role, stored) for role, stored in task["operands"].items()}
        call = timed_call(task["options"], arrays)
    except Lacks as missing:
        return {"lacks": str(missing)}
    first = seconds(call, 1)
    call().astype(numpy.float32).tofile(folder / "output")
    count = int(min(max(0.05 / seconds(call, 1), 1), 1000))
    steady = statistics.median(seconds(call, count) for _ in range(5))
    return {"timed": {"micros": steady * 1e6, "first_micros": first * 1e6}}


def main() -> None:
    print("reply", flush=True)
    for line in sys.stdin:
        print("reply", json.dumps(run(Path(line.rstrip("\n")))), flush=True)


if __name__ == "__main__":
    main()
