"""What torch says to a kernel's author on the simulated GPU."""

import contextlib
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from flashcourse.core.attempt import is_authors
from flashcourse.gpus import Gpu, capability, sm
from flashcourse.workbench import CannotSimulate
from flashcourse.workbench.internals.layout import replaced

DEVICE = torch.device("cuda", 0)
Ask = Callable[[], Gpu | None]

_LIKE = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_FACTORIES = (
    *_LIKE,
    *(f"{name}_like" for name in _LIKE),
    *("arange", "linspace", "logspace", "eye", "randperm", "tensor", "as_tensor", "asarray"),
    *("empty_strided", "empty_permuted", "scalar_tensor", "tril_indices", "triu_indices"),
    "set_default_device",
)
_METHODS = ("to", "new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")


class _Missing(CannotSimulate, AttributeError):
    """`hasattr` and `getattr` with a default go on working."""


class StandIn(types.SimpleNamespace):
    """An object that has only what it is given. Any other attribute cannot be simulated."""

    def __getattr__(self, name: str) -> Any:
        raise _Missing(f"`{name}` of {vars(self).get('what')}")


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


# Where torch has a class, so must we: code uses it in annotations, in `isinstance` and as a base.
class _NoContext(contextlib.nullcontext[None]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _Stream(StandIn):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        waits = dict.fromkeys(("synchronize", "wait_stream", "wait_event"), _nothing)
        super().__init__(
            what="a stream", cuda_stream=0, device=DEVICE, record_event=_Event, **waits
        )


class _Event(StandIn):
    """A timing takes a second, so that a benchmark repeats its call as seldom as it can."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        waits = dict.fromkeys(("record", "synchronize", "wait"), _nothing)
        super().__init__(what="an event", elapsed_time=lambda end: 1000.0, **waits)


def _major_and_minor(gpu: Gpu) -> tuple[int, int]:
    return divmod(capability(gpu.arch), 10)


def _name(gpu: Gpu) -> str:
    return f"NVIDIA GeForce {gpu.name}" if gpu.name.startswith("RTX") else f"NVIDIA {gpu.name}"


def _properties(gpu: Gpu) -> StandIn:
    major, minor = _major_and_minor(gpu)
    return StandIn(
        what="the GPU's properties",
        name=_name(gpu),
        gcnArchName=_name(gpu),
        major=major,
        minor=minor,
        total_memory=gpu.memory_bytes,
        multi_processor_count=gpu.sms,
        L2_cache_size=gpu.l2_bytes,
        warp_size=32,
        max_threads_per_multi_processor=32 * sm(gpu.arch).warps,
        regs_per_multiprocessor=sm(gpu.arch).registers,
        shared_memory_per_block=48 * 2**10,
        shared_memory_per_block_optin=gpu.shared_bytes,
        shared_memory_per_multiprocessor=sm(gpu.arch).shared_bytes,
    )


def cuda_functions(ask: Ask) -> dict[str, Any]:
    """By their names in `torch.cuda`."""

    def about_the_gpu(name: str, answer: Callable[[Gpu], Any]) -> Callable[..., Any]:
        def asked(*args: Any, **kwargs: Any) -> Any:
            gpu = ask()
            return answer(gpu) if gpu else getattr(torch.cuda, name)(*args, **kwargs)

        return asked

    answers: dict[str, Callable[[Gpu], Any]] = {
        "get_device_capability": _major_and_minor,
        "get_device_name": _name,
        "get_device_properties": _properties,
        "mem_get_info": lambda gpu: (gpu.memory_bytes, gpu.memory_bytes),
        "is_bf16_supported": lambda gpu: _major_and_minor(gpu) >= (8, 0),
    }
    return {
        **{name: about_the_gpu(name, answer) for name, answer in answers.items()},
        **dict.fromkeys(("is_available", "is_initialized"), lambda: True),
        **dict.fromkeys(("init", "set_device", "synchronize", "empty_cache"), _nothing),
        **dict.fromkeys(("device", "device_of", "_DeviceGuard", "stream"), _NoContext),
        **dict.fromkeys(("current_stream", "default_stream", "Stream"), _Stream),
        "Event": _Event,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "is_current_stream_capturing": lambda: False,
    }


def _here(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_cuda else value


def _on_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def made(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            kwargs["device"] = "cpu"  # it may be a GPU's number
        return function(*map(_here, args), **kwargs)

    return made


class _ForAuthors:
    """An attribute that has another value in the author's code than in the libraries."""

    def __init__(self, real: Callable[[Any], Any], simulated: Callable[[Any], Any]) -> None:
        self._real, self._simulated = real, simulated

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        simulate = instance is not None and is_authors(sys._getframe(1))
        return self._simulated(instance) if simulate else self._real(instance)


def _tensor_attributes() -> dict[str, _ForAuthors]:
    def real(name: str) -> Callable[[Any], Any]:
        attribute = getattr(torch.Tensor, name)
        return lambda x: attribute if x is None else attribute.__get__(x, type(x))

    def method(name: str) -> Callable[[Any], Any]:
        bind = real(name)
        return lambda x: _on_the_cpu(bind(x))

    simulated: dict[str, Callable[[Any], Any]] = {
        "is_cuda": lambda x: True,
        "is_cpu": lambda x: False,
        "device": lambda x: DEVICE,
        "get_device": lambda x: lambda: 0,
        **dict.fromkeys(("cuda", "pin_memory"), lambda x: lambda *args, **kwargs: x),
        "record_stream": lambda x: _nothing,
        **{name: method(name) for name in _METHODS},
    }
    return {name: _ForAuthors(real(name), value) for name, value in simulated.items()}


@contextlib.contextmanager
def _module_with(module: types.ModuleType, stand_ins: dict[str, Any]) -> Iterator[None]:
    """A library that is imported meanwhile must not keep a stand-in, so the module's names stay."""
    usual = type(module)

    def get(self: types.ModuleType, name: str) -> Any:
        if name in stand_ins and is_authors(sys._getframe(1)):
            return stand_ins[name]
        return usual.__getattribute__(self, name)

    module.__class__ = type(usual.__name__, (usual,), {"__getattribute__": get})
    try:
        yield
    finally:
        module.__class__ = usual


@contextlib.contextmanager
def installed(ask: Ask, **in_cuda: Any) -> Iterator[None]:
    """`in_cuda` adds to the stand-ins in `torch.cuda`, or replaces them."""
    cuda = cuda_functions(ask) | in_cuda
    factories = {name: _on_the_cpu(getattr(torch, name)) for name in _FACTORIES}
    accelerator = {name: cuda[name] for name in ("is_available", "device_count", "synchronize")}
    accelerator["current_accelerator"] = lambda *args, **kwargs: torch.device("cuda")
    accelerator["current_device_index"] = cuda["current_device"]
    with (
        _module_with(torch, factories),
        _module_with(torch.cuda, cuda),
        _module_with(torch.accelerator, accelerator),
        _module_with(torch.version, {"cuda": torch.version.cuda or "12.8"}),
        replaced(torch.Tensor, **_tensor_attributes()),
        # torch.compile would build its own kernels for the CPU, so functions are left as they are.
        mock.patch.dict(os.environ, TORCHDYNAMO_DISABLE="1"),
    ):
        yield
