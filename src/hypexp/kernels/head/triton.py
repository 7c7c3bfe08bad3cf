"""The head's Triton backend.

The matrix products go to cuBLAS, written through `out=` so that autocast leaves them in float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hypexp.kernels.derivatives import differentiable
from hypexp.kernels.launch import launch

# A program's tile: enough work for four warps, and few enough rows to spread a batch over the GPU.
_TILE = 1024
_MAX_ROWS = 16


def logits(
    features: Tensor, weight: Tensor, position: Tensor, c: Tensor, clip_radius: float | None, riemannian: bool
) -> Tensor:
    rows = features.reshape(-1, features.shape[-1]).contiguous()
    result = _head(rows, weight.contiguous(), position.contiguous(), c, clip_radius, riemannian)[0]
    return result.view(*features.shape[:-1], len(weight))


def _tiling(count: int, weight: Tensor) -> tuple[tuple[int], dict[str, int]]:
    """Return the grid over `count` rows, and the constants that all the kernels share."""
    classes, features = weight.shape
    block = 1 << (features - 1).bit_length()
    rows = min(max(_TILE // block, 1), _MAX_ROWS)
    return (-(-count // rows),), {
        "CLASSES": classes,
        "FEATURES": features,
        "ROWS": rows,
        "BLOCK_FEATURES": block,
        # A wide row gets more threads, so that it still fits in their registers.
        "num_warps": min(max(block // 256, 4), 16),
    }


def _batch_tiling(batch: int, weight: Tensor) -> tuple[tuple[int], dict[str, int]]:
    grid, constants = _tiling(batch, weight)
    block = min(1 << (len(weight) - 1).bit_length(), _TILE // constants["ROWS"])
    return grid, constants | {"BLOCK_CLASSES": block}


def _forward_buffers(features: Tensor, weight: Tensor, *_: Any) -> list[Tensor]:
    batch, classes = features.shape[0], weight.shape[0]
    shapes = [(batch, classes), (batch, classes), weight.shape, (classes,), (classes,)]
    return [features.new_empty(shape) for shape in shapes]


def _forward(
    features: Tensor, weight: Tensor, position: Tensor, c: Tensor, clip_radius: float | None, riemannian: bool
) -> list[Tensor]:
    """Return the logits, then what the backward pass keeps."""
    from hypexp.kernels.head import triton_kernels as kernels

    result, dots, normals, offsets, scales = _forward_buffers(features, weight)
    with torch.cuda.device_of(features):
        grid, constants = _tiling(len(weight), weight)
        launch(
            kernels.planes_kernel, grid,
            weight, position, c, normals, offsets, scales, THROUGH_POINT=position.dim() == 2, **constants,
        )  # fmt: skip
        torch.mm(features, normals.T, out=dots)
        grid, constants = _batch_tiling(len(features), weight)
        launch(
            kernels.logits_kernel, grid,
            features, c, dots, offsets, scales, result, len(features), clip_radius, **constants,
        )  # fmt: skip
    return [result, dots, normals, offsets, scales]


def _backward(
    grad_logits: Tensor, saved: list[Tensor], clip_radius: float | None, riemannian: bool, wanted: int
) -> list[Tensor]:
    """Return the first `wanted` of the gradients of features, weight, position and c."""
    from hypexp.kernels.head import triton_kernels as kernels

    features, weight, position, c, dots, normals, offsets, scales = saved
    batch, classes = dots.shape
    grad_dots, grad_features = torch.empty_like(dots), torch.empty_like(features)
    inverse_metric = features.new_empty(batch, 1)
    class_terms, c_terms = dots.new_empty(2, batch, classes), dots.new_empty(classes + batch)
    terms = (*class_terms, c_terms[classes:]) if wanted > 1 else (None, None, None)
    with torch.cuda.device_of(features):
        grid, constants = _batch_tiling(batch, weight)
        launch(
            kernels.logits_backward_kernel, grid,
            features, c, dots, offsets, scales, grad_logits,
            grad_dots, grad_features, inverse_metric, *terms, batch, clip_radius, **constants,
        )  # fmt: skip
        grad_features.addmm_(grad_dots, normals)
        if riemannian:
            grad_features.mul_(inverse_metric)
        if wanted == 1:
            return [grad_features]

        grad_normals = torch.mm(grad_dots.T, features, out=torch.empty_like(normals))
        grad_weight, grad_position = torch.empty_like(weight), torch.empty_like(position)
        grid, constants = _tiling(classes, weight)
        launch(
            kernels.planes_backward_kernel, grid,
            weight, position, c, grad_normals, *class_terms.sum(1), grad_weight, grad_position,
            c_terms, THROUGH_POINT=position.dim() == 2, **constants,
        )  # fmt: skip
    gradients = [grad_features, grad_weight, grad_position]
    return [*gradients, c_terms.sum()] if wanted == 4 else gradients


def _backward_buffers(
    grad_logits: Tensor, saved: list[Tensor], clip_radius: float | None, riemannian: bool, wanted: int
) -> list[Tensor]:
    return [torch.empty_like(tensor) for tensor in saved[:wanted]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *tensors, ctx.clip_radius, ctx.riemannian = inputs
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, grad_logits: Tensor | None, backward: Callable[..., list[Tensor]]
) -> tuple[Tensor | None, ...]:
    if grad_logits is None:
        return (None,) * 6
    _, weight, position, c = ctx.needs_input_grad[:4]
    # An attack wants the features' gradient alone, and training wants c's only if it is learned.
    wanted = 4 if c else 3 if weight or position else 1
    gradients = backward(
        grad_logits.contiguous(), list(ctx.saved_tensors), ctx.clip_radius, ctx.riemannian, wanted
    )
    return (*gradients, *[None] * (6 - wanted))


_operator = torch.library.custom_op("hypexp::head", _forward, mutates_args=())
_backward_operator = torch.library.custom_op("hypexp::head_backward", _backward, mutates_args=())
_operator.register_fake(_forward_buffers)
_backward_operator.register_fake(_backward_buffers)
_head = differentiable(
    _operator,
    _backward_operator,
    forward=_forward,
    backward=_backward,
    save=_save,
    differentiate=_differentiate,
    operands=4,
)
