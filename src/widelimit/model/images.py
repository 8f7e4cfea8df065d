"""Checks on the arrays of images that every interpreter takes."""

import math
import sys
from typing import Any

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from widelimit.errors import InputError, lengths, shown, warn
from widelimit.model.arrays import is_traced

CHANNEL_COUNTS = (1, 2, 3, 4)  # an axis of another length is taken to be spatial when a layout is judged


def checked_images(name: str, images: Any, *, check_layout: bool = True) -> np.ndarray:
    """A finite NumPy array shaped (n, channels, *spatial), in its own precision and with its own values."""
    check_untraced(name, images)
    if is_torch_array(images):
        images = images.detach().cpu()
        images = images.float() if images.is_floating_point() and images.element_size() < 4 else images
    try:
        array = np.asarray(images, np.float32 if str(getattr(images, "dtype", "")) == "bfloat16" else None)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: expected an array of images of one shape ({error})") from None
    except RuntimeError as error:
        raise InputError(f"{name}: expected one array or tensor ({error}); join tensors with torch.stack") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name}: expected real numbers, got {array.dtype} in {shown(images)}")
    if array.ndim < 2 or 0 in array.shape:
        raise InputError(f"{name}: expected a non-empty array (n, channels, *spatial), got shape {array.shape}")
    if array.dtype.kind == "f":
        pixels = tuple(range(1, array.ndim))
        finite = np.isfinite(array.min(pixels)) & np.isfinite(array.max(pixels))
        if not finite.all():
            raise InputError(f"{name}[{np.argmin(finite)}]: this image holds NaN or infinity; mend or remove it")
    if check_layout and (remedy := _layout_remedy(name, array.shape)):
        warn(
            f"{name} has shape {array.shape}, which reads as {array.shape[1]} channels: the layout is "
            f"(n, channels, *spatial). {remedy}, or use load_images."
        )
    return array


def checked_for_jax(name: str, images: Any, *, check_layout: bool = True) -> Any:
    """The same, but JAX's array stays what it is. Of a tracer, only the shape and the type can be checked."""
    if not is_jax_array(images):
        check_no_gradient(name, images, "use one library's arrays throughout")
        return checked_images(name, images, check_layout=check_layout)
    stand_in = np.broadcast_to(np.zeros((), images.dtype), images.shape) if is_traced(images) else images
    checked_images(name, stand_in, check_layout=check_layout)
    return images


def check_untraced(name: str, value: Any) -> None:
    """Neither library can follow an array into NumPy, and PyTorch would record the result as a constant."""
    if is_traced(value):
        raise InputError(f"{name}: JAX cannot transform this function, as it can `kernel`; call it outside jit or grad")
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor | torch.fx.Proxy):
        return
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    outside = "compute it outside the traced code, or use torch.compile without fullgraph"
    by_backward = "call it directly, and differentiate with backward or torch.autograd.grad"
    internals, fake = torch._C, torch._subclasses.FakeTensor  # noqa: SLF001 (PyTorch has no public test for these)
    if torch.jit.is_tracing():
        tool, remedy = "torch.jit.trace", outside
    elif isinstance(value, torch.fx.Proxy) or (proxies and proxies.get_innermost_proxy_mode()):
        tool, remedy = "torch.export or torch.fx", outside
    elif internals._are_functorch_transforms_active() or internals._functorch.is_legacy_batchedtensor(value):  # noqa: SLF001
        tool, remedy = "torch.func or vmap", by_backward
    elif torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        tool, remedy = "forward-mode differentiation", by_backward
    elif value.is_meta or isinstance(value, fake):
        tool, remedy = "a meta or fake tensor", "give it one that holds values"
    else:
        return
    raise InputError(f"{name}: widelimit does not work with {tool}, as it reads the values in NumPy; {remedy}")


def check_no_gradient(name: str, value: Any, remedy: str) -> None:
    """For a function that gives NumPy arrays, through which a loss would lose its gradient in silence."""
    check_untraced(name, value)
    if is_torch_array(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InputError(f"{name}: it requires a gradient, and the result would have none; detach it, or {remedy}")


def shaped_images(name: str, rows: np.ndarray, input_shape: Any) -> np.ndarray:
    """Flat rows as images of `input_shape`, if there is one."""
    if input_shape is None:
        return rows
    shape = lengths("input_shape", input_shape)
    if rows.shape[1:] not in (shape, (math.prod(shape),)):
        raise InputError(
            f"{name}: expected rows of {math.prod(shape)} values for input_shape={shape}, got {rows.shape}"
        )
    return rows.reshape(len(rows), *shape)


def _layout_remedy(name: str, shape: tuple[int, ...]) -> str | None:
    if len(shape) == 4 and shape[1] not in CHANNEL_COUNTS and shape[3] in (1, 3, 4) and shape[2] not in CHANNEL_COUNTS:
        return f"If the channels are last, pass {name}.transpose(0, 3, 1, 2)"
    if len(shape) == 3 and shape[1] == shape[2] and shape[1] not in CHANNEL_COUNTS:
        return f"If there is no channel axis, pass {name}[:, None]"
    return None
