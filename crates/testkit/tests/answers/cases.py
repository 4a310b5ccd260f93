"""What the scripts beside this one share.

Each writes PyTorch's float64 answers to a few small problems, which pin one family's references to
its meaning: `python conv.py > conv.json`.
"""

import json
from typing import Any

import torch

Case = dict[str, Any]
RANDOM = torch.Generator().manual_seed(0)


def eighths(*shape: int) -> torch.Tensor:
    return torch.randint(-16, 17, shape, generator=RANDOM).double() / 8


def case(op: str, options: Case, **tensors: torch.Tensor) -> Case:
    stored = {
        role: {"shape": list(tensor.shape), "values": tensor.flatten().tolist()}
        for role, tensor in tensors.items()
    }
    return {"op": op, **options, "tensors": stored}


def write(cases: list[Case]) -> None:
    print("[\n" + ",\n".join(json.dumps(one, separators=(",", ":")) for one in cases) + "\n]")
