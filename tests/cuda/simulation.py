"""A simulated GPU. Its tensors report `cuda:0` and keep CUDA's rules, but the CPU computes them.

It finds mixed devices, `.numpy()` calls, generators of the wrong device, and steps that wait for the host.
It says nothing about speed, memory, streams or the GPU's rounding, and its autocast is the CPU's.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
# What PyTorch's C++ is told, since autograd would ask the driver about a CUDA tensor's stream. The index sets
# it apart from the host, also where C++ makes one tensor like another.
INNER_GPU = torch.device("cpu", 0)
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Besides pointwise operations, these take a CPU tensor without axes as a plain number.
TAKE_NUMBERS = {aten.fill_, aten.masked_fill_, aten._foreach_mul_}
# CUDA's versions read a size or a status, although PyTorch's tags do not say so.
UNTAGGED_READS = {aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.histc}

_state = SimpleNamespace(may_wait=True, graph=None)


class GpuTensor(torch.Tensor):
    """A tensor on the simulated GPU, whose numbers are in the CPU tensor `content`."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_cpu = GPU, True, False

    @staticmethod
    def __new__(cls, content):
        layout = (content.shape, content.stride(), content.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=content.dtype, device=INNER_GPU)
        tensor.content = content
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.content = other.content

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    # PyTorch offers these four for a real CUDA tensor, but not for a subclass.
    def tolist(self):
        return self.cpu().tolist()

    def __format__(self, specification):
        return format(self.cpu(), specification)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def untyped_storage(self):
        return self.content.untyped_storage()

    def __repr__(self):
        return f"GpuTensor({self.content})"


class _GeneratorType(type(torch.Generator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_GeneratorType):
    """A CPU generator that remembers the device that it was asked for."""

    devices = {}  # noqa: RUF012 (by address, since an operation may get another Python object)

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        cls.devices[generator._cdata] = GPU if _is_gpu(device) else CPU
        return generator

    @property
    def device(self):
        return self.devices[self._cdata]

    def __del__(self):
        del self.devices[self._cdata]


class Graph:
    """A CUDA graph: it repeats the GPU's operations on the same memory, and none of the host's."""

    def __init__(self):
        self.calls, self.replays = [], 0

    def record(self, function, args, kwargs, results):
        # A graph holds memory, not tensors, whose shapes may yet change in place.
        self.calls.append((function, *tree_map_only(torch.Tensor, _memory_of, (args, kwargs, results))))

    def replay(self):
        self.replays += 1
        if self.replays == 1:
            return  # Unlike a real capture, recording ran the operations.
        with _on_the_cpu():
            for function, args, kwargs, results in self.calls:
                for old, new in zip(_tensors(results), _tensors(function(*args, **kwargs)), strict=True):
                    old.copy_(new)

    def pool(self):
        return None


@contextmanager
def no_waiting():
    """Fail wherever the host would wait for the GPU, which a CUDA graph cannot hold."""
    with patch.object(_state, "may_wait", False):
        yield


@contextmanager
def simulated_cuda(run_kernels=True):
    """Give PyTorch one GPU for the block.

    Triton's interpreter is slow. Without `run_kernels`, a launch is only checked, and writes nothing.
    """
    from triton.runtime.interpreter import InterpretedFunction

    launch = partial(_launch, InterpretedFunction.run if run_kernels else None)
    # A backward pass is not translated. This lets the rules see its `torch.tensor(values, device=…)`.
    torch._C._set_only_lift_cpu_tensors(True)
    # So that `module.to(device)` keeps its Parameter objects, as it does on a real GPU.
    torch.__future__.set_swap_module_params_on_conversion(True)
    with ExitStack() as stack:
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        stack.callback(torch.__future__.set_swap_module_params_on_conversion, False)
        for context in (
            patch.multiple(torch.cuda, **_cuda_module()),
            patch.multiple(torch, Generator=Generator, **_autocast_functions()),
            patch.object(torch.accelerator, "is_available", lambda: False),
            patch.object(torch.backends.cudnn, "version", lambda: None),
            patch.object(InterpretedFunction, "run", lambda *args, **kwargs: launch(*args, **kwargs)),
            # hypexp steers only the host's tensors around oneDNN's faults.
            _switched_off(torch.backends.mkldnn),
            _CudaCalls(),
            _Rules(),
        ):
            stack.enter_context(context)
        yield


class _CudaCalls(TorchFunctionMode):
    """Translates `cuda` for PyTorch's C++, and takes CUDA's way where that differs from the CPU's."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs["device"] = _translated(kwargs["device"])
        if function is torch.Tensor.to:
            args = [_translated(argument) for argument in args]
        elif function is torch.Tensor.new_tensor and args[0].is_cuda:
            return torch.tensor(args[1], dtype=args[0].dtype).to(INNER_GPU)
        elif function in (torch.tensor, torch.as_tensor) and _is_gpu(kwargs.get("device")):
            return function(*args, **kwargs | {"device": None}).to(INNER_GPU)
        elif function is torch.Tensor.cuda:
            return args[0].to(INNER_GPU)
        elif function is torch.Tensor.__setitem__ and args[0].is_cuda and isinstance(args[2], int | float):
            args = (*args[:2], torch.tensor(args[2], dtype=args[0].dtype))
        elif function is torch.nn.functional.one_hot and len(args) + len(kwargs) == 2:
            with patch.object(_state, "may_wait", True):  # Only the CPU checks the labels' range.
                return function(*args, **kwargs)
        return function(*args, **kwargs)


def _translated(argument):
    return INNER_GPU if isinstance(argument, str | torch.device) and _is_gpu(argument) else argument


class _Rules(TorchDispatchMode):
    """Also sees the operations that get no GPU tensor, such as those that make the first one."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _dispatch(operation, args, kwargs):
    """Check an operation against CUDA's rules, and compute it on the CPU."""
    tensors = _tensors((args, kwargs))
    on_gpu = [tensor for tensor in tensors if isinstance(tensor, GpuTensor)]
    target = kwargs.get("device")
    to_gpu = bool(on_gpu) if target is None else _is_gpu(target)
    _check_generator(operation, kwargs.get("generator"), to_gpu)
    if not (on_gpu or to_gpu):
        return operation(*args, **kwargs)
    if operation.overloadpacket is aten._has_compatible_shallow_copy_type:
        return len(on_gpu) == len(tensors)
    if operation.namespace == "hypexp":  # Written in Python, so the rules apply to what it does.
        with _Rules():
            return operation.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
    _check_devices(operation, args, tensors, to_gpu)
    if _reads_values(operation, args, kwargs):
        _wait(f"{operation} reads the GPU's values")

    args, kwargs = tree_map_only(torch.Tensor, _content_of, (args, kwargs))
    if target is not None:
        kwargs["device"] = CPU
    results = operation(*args, **kwargs)
    only_a_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    if _state.graph and not only_a_view:
        _state.graph.record(operation, args, kwargs, results)
    if not to_gpu:
        return results
    given = {id(_content_of(tensor)): tensor for tensor in tensors}
    return tree_map_only(torch.Tensor, partial(_as_result, operation, given), results)


def _as_result(operation, given, content):
    """Return a new GPU tensor, or the given tensor that the operation wrote to."""
    if id(content) not in given or not operation._schema.is_mutable:
        return GpuTensor(content)
    tensor = given[id(content)]
    if (tensor.shape, tensor.stride()) != (content.shape, content.stride()):
        tensor.data = GpuTensor(content)
    return tensor


def _check_generator(operation, generator, to_gpu):
    if generator is not None and _is_gpu(Generator.devices.get(generator._cdata, CPU)) != to_gpu:
        raise RuntimeError(f"{operation} got a generator of another device.")
    if _is_random(operation) and not to_gpu and not _state.may_wait:
        raise RuntimeError(f"{operation} draws on the host, so a CUDA graph would repeat its numbers.")


@cache
def _is_random(operation):
    return torch.Tag.nondeterministic_seeded in operation.tags


def _check_devices(operation, args, tensors, to_gpu):
    name = operation.overloadpacket
    on_host = [tensor for tensor in tensors if not isinstance(tensor, GpuTensor)]
    if name in COPIES:
        if on_host or not to_gpu:
            _wait(f"{operation} copies between the host and the GPU")
        return
    if not on_host or name.__name__.startswith("new_") or name.__name__.endswith("_like"):
        return
    writes_to_host = operation._schema.is_mutable and not isinstance(tensors[0], GpuTensor)
    are_numbers = all(tensor.dim() == 0 for tensor in on_host) and not writes_to_host
    if are_numbers and (torch.Tag.pointwise in operation.tags or name in TAKE_NUMBERS or _fills_mask(args)):
        return
    if name in INDEXING and isinstance(args[0], GpuTensor):
        values = [tensor for tensor in _tensors(args[2:]) if tensor.dim() > 0]
        if all(isinstance(tensor, GpuTensor) for tensor in values):
            _wait(f"{operation} copies an index or a value from the host")
            return
    raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got cuda:0 and cpu.")


def _fills_mask(args):
    """Tell whether these are the arguments of `tensor[mask] = number`, which CUDA runs as a masked fill."""
    if len(args) < 3 or not isinstance(args[1], list | tuple) or not isinstance(args[2], torch.Tensor):
        return False
    indices = _tensors(args[1])
    return len(indices) == 1 and indices[0].dtype == torch.bool and args[2].is_cpu and args[2].dim() == 0


def _reads_values(operation, args, kwargs):
    if operation.overloadpacket in INDEXING:
        return any(index.dtype == torch.bool for index in _tensors(args[1])) and not _fills_mask(args)
    if kwargs.get("output_size") is not None:
        return False
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return operation.overloadpacket in UNTAGGED_READS or not tags.isdisjoint(operation.tags)


def _wait(cause):
    if not _state.may_wait:
        raise RuntimeError(f"{cause}, and so is a synchronizing CUDA operation.")


def _launch(run, kernel, *args, **kwargs):
    if not all(isinstance(tensor, GpuTensor) for tensor in _tensors((args, kwargs))):
        raise ValueError(f"An argument of {kernel.fn.__name__} cannot be accessed from Triton (cpu tensor?)")
    if run is None:
        return
    args, kwargs = tree_map_only(GpuTensor, _content_of, ((kernel, *args), kwargs))
    with _on_the_cpu():
        run(*args, **kwargs)
        if _state.graph:
            _state.graph.record(run, args, kwargs, None)


@contextmanager
def _capture(graph, **options):
    with no_waiting(), patch.object(_state, "graph", graph):
        yield


def _cuda_module():
    """Return stand-ins for the functions of `torch.cuda` that would ask the driver."""
    stream = SimpleNamespace(wait_stream=lambda other: None)
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "Simulated GPU",
        "get_device_capability": (9, 0),
        "get_arch_list": ["sm_90"],
        "Stream": stream,
        "current_stream": stream,
        "graph_pool_handle": None,
        "mem_get_info": (2**33, 2**34),
        "memory_reserved": 2**30,
        "_lazy_init": None,
        "_exchange_device": 0,
        "_maybe_exchange_device": 0,
    }
    return {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()} | {
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "graph": _capture,
        "is_current_stream_capturing": lambda: _state.graph is not None,
        "synchronize": lambda device=None: _wait("synchronize waits for the GPU"),
        # The GPU draws from the CPU's default generator.
        "default_generators": (torch.default_generator,),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    }


def _autocast_functions():
    def for_the_cpu(function):
        return lambda *args: function(*["cpu" if argument == "cuda" else argument for argument in args])

    names = ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype")
    return {name: for_the_cpu(getattr(torch, name)) for name in names}


@contextmanager
def _switched_off(library):
    previous, library.enabled = library.enabled, False
    try:
        yield
    finally:
        library.enabled = previous


@contextmanager
def _on_the_cpu():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def _content_of(tensor):
    if isinstance(tensor, GpuTensor):
        return tensor.content
    return tensor.clone() if _state.graph else tensor  # A graph keeps the host's numbers as they were.


def _memory_of(tensor):
    return tensor.data


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_gpu(device):
    return str(device).startswith("cuda") or device == INNER_GPU
