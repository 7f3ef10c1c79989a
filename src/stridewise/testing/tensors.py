"""PyTorch's tensors to and from ndarrays on the same memory. PyTorch is loaded already, if the caller has one."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import element_type
from stridewise.layout.layout import Layout


def is_tensor(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def as_array(x: Any) -> NDArray[Any]:
    if not is_tensor(x):
        return np.asarray(x)
    torch = sys.modules["torch"]
    if x.device.type != "cpu" or x.layout != torch.strided:
        raise LayoutError(f"only strided tensors on the CPU can be checked, and this is {x.layout} on {x.device}")
    x, dtype = x.detach().resolve_conj().resolve_neg(), element_type(str(x.dtype))
    # NumPy is given bfloat16 and f8 as integers, which is all that PyTorch will give it.
    bits = x if x.is_complex() else x.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    array: NDArray[Any] = bits.numpy().view(dtype)
    return array


def can_hold(layout: Layout) -> bool:
    """A tensor's strides and offset count elements, and are never negative."""
    return all(step >= 0 and step % layout.dtype.itemsize == 0 for step in (*layout.strides, layout.offset))


def tensor_like(like: Any, buffer: NDArray[np.uint8], layout: Layout) -> Any:
    """Its storage is the whole buffer, as that of a view is its base's."""
    if not can_hold(layout):
        raise LayoutError(f"PyTorch has no negative strides and no unaligned elements, so it can't hold {layout}")
    torch = sys.modules["torch"]
    storage = torch.from_numpy(buffer).untyped_storage()
    tensor = torch.empty(0, dtype=like.dtype).set_(storage, layout.offset // like.itemsize, *layout.to_torch())
    return tensor.requires_grad_(like.requires_grad)
