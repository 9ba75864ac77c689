"""The tensors that a checkpoint keeps as they are, in the form that the core takes and gives."""

from collections.abc import Iterator

import torch
from torch import Tensor

from shardline._torch.weights import Named

# A name, a type as safetensors calls it, a shape, and the bytes.
Plain = tuple[str, str, list[int], Tensor]

TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
}


def _parts(tensor: Tensor) -> dict[str, Tensor]:
    if tensor.layout == torch.strided:
        return {"": tensor}
    if tensor.is_sparse:
        return {".indices": tensor._indices(), ".values": tensor._values()}
    by_rows = tensor.layout in (torch.sparse_csr, torch.sparse_bsr)
    return {
        ".offsets": tensor.crow_indices() if by_rows else tensor.ccol_indices(),
        ".indices": tensor.col_indices() if by_rows else tensor.row_indices(),
        ".values": tensor.values(),
    }


def _strided(tensors: Named) -> Iterator[tuple[str, str, Tensor]]:
    """Real, strided views of all that the tensors hold, with the names of their types."""
    for name, tensor in tensors:
        for suffix, part in _parts(tensor).items():
            real = torch.view_as_real(part) if part.is_complex() else part
            if real.dtype not in TYPES:
                raise ValueError(f"a checkpoint cannot keep {name}, which is a {real.dtype}")
            yield name + suffix, TYPES[real.dtype], real


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


@torch.no_grad()
def encode(tensors: Named) -> list[Plain]:
    return [
        (name, kind, list(part.shape), _bytes_of(_on_host(list(part.shape), part).copy_(part)))
        for name, kind, part in _strided(tensors)
    ]


def _on_host(shape: list[int], like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device="cpu")


@torch.no_grad()
def load(saved: list[Plain], tensors: Named, assign: bool) -> list[str]:
    """Returns what does not match. With `assign` it gives the others their values."""
    unmatched = {name: (kind, shape, values) for name, kind, shape, values in saved}
    faults = []
    for name, own_kind, part in _strided(tensors):
        if name not in unmatched:
            faults.append(f"{name} was not saved")
            continue
        kind, shape, values = unmatched.pop(name)
        if kind != own_kind or (shape != list(part.shape) and part.numel() > 0):
            faults.append(f"{name} was saved as {kind}{shape}, not {own_kind}{list(part.shape)}")
        elif assign:
            _bytes_of(aligned := _on_host(shape, part)).copy_(values)
            (part if shape == list(part.shape) else part.resize_(shape)).copy_(aligned)
    return faults + [f"{name} is not in the model" for name in unmatched]
