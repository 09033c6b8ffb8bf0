"""Where Triton keeps the private parts that are used here, and a way to stand in for one."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import triton

from flashcourse.workbench import Unavailable

# Each name, with the parameters that it must start with. Later ones differ between releases.
_NEEDED = {
    "runtime.jit:JITFunction.run": ("self",),
    "runtime.autotuner:Autotuner.prune_configs": ("self", "kwargs"),
    "runtime.autotuner:Autotuner._bench": ("self",),
    "compiler.errors:CompileTimeAssertionFailure": (),
    "runtime.interpreter:interpreter_builder.create_barrier": (),
    "runtime.interpreter:InterpretedFunction.run": ("self",),
    "runtime.interpreter:ASTTransformer": (),
    "runtime.interpreter:TensorHandle": ("data", "dtype"),
    "runtime.interpreter:_get_np_dtype": ("tt_dtype",),
    "language:block_type": ("element_ty", "shape"),
    "language:tensor": ("handle", "type"),
    "runtime.interpreter:_patch_lang": ("fn",),
    "runtime.interpreter:_implicit_cvt": ("arg",),
    "runtime.interpreter:interpreter_builder.options.sanitize_overflow": (),
    "runtime.interpreter:interpreter_builder.set_grid_dim": ("nx", "ny", "nz"),
    "runtime.interpreter:interpreter_builder.set_grid_idx": ("x", "y", "z"),
    "runtime.interpreter:interpreter_builder.create_load": ("ptr",),
    "runtime.interpreter:interpreter_builder.create_descriptor_load": ("desc",),
    "runtime.interpreter:interpreter_builder.create_descriptor_store": ("desc",),
    "runtime.interpreter:interpreter_builder.create_masked_load": ("ptrs", "mask"),
    "runtime.interpreter:interpreter_builder.create_masked_store": ("ptrs", "value", "mask"),
    "runtime.interpreter:interpreter_builder.create_atomic_rmw": ("rmwOp", "ptr", "val", "mask"),
    "runtime.interpreter:interpreter_builder.create_atomic_cas": ("ptr",),
    "runtime.interpreter:interpreter_builder.create_dot": ("a", "b", "d", "input_precision"),
    "runtime.interpreter:interpreter_builder.create_fp_to_fp": ("src", "dst_type", "rounding_mode"),
    "runtime.interpreter:interpreter_builder.cast_impl": ("src", "dst_type"),
    "runtime.interpreter:interpreter_builder.create_addptr": ("ptr", "offset"),
    "runtime.interpreter:interpreter_builder.create_mul": ("lhs", "rhs"),
    "runtime.interpreter:interpreter_builder.create_broadcast": ("arg", "shape"),
    "runtime.interpreter:interpreter_builder.create_splat": ("ret_ty", "arg"),
    "runtime.interpreter:interpreter_semantic.broadcast_impl_value": ("lhs", "rhs"),
    "runtime.interpreter:ReduceScanOpInterface.apply": ("self", "input"),
    "runtime.interpreter:ReduceOps.sum": ("self", "input"),
    "runtime.interpreter:ReduceOps.to_tensor": ("self", "ret", "dtype"),
    "runtime.interpreter:ReduceOps.generic_reduce": ("self", "input"),
    "runtime.interpreter:ScanOps.generic_scan": ("self", "input"),
    "runtime.interpreter:TensorHandle.__post_init__": ("self",),
    "runtime.interpreter:_interpreter.load": (),
    "runtime.interpreter:_interpreter.store": (),
    "runtime.interpreter:interpreter_builder.create_bitcast": ("src", "dst_type"),
    "runtime.interpreter:interpreter_builder.create_fabs": ("arg",),
    "runtime.interpreter:interpreter_builder.create_extern_elementwise": ("libName", "libPath"),
    "runtime.interpreter:interpreter_builder.create_inline_asm": ("inlineAsm", "constraints"),
    "language.core:is_builtin": ("fn",),
    "language.core:extern_elementwise": ("lib_name", "lib_path", "args"),
    "language.extra.cuda:libdevice": (),
    "runtime.cache:triton_key": (),
    "backends.nvidia.compiler:CUDAOptions": (),
    "backends.nvidia.compiler:CUDABackend.make_ptx": ("self", "src", "metadata"),
    "backends.nvidia.compiler:CUDABackend.make_cubin": ("self", "src", "metadata", "opt"),
    "backends.nvidia.compiler:llvm.link_extern_libs": (),
    "backends.nvidia.compiler:llvm.optimize_module": (),
    "runtime:driver._active": (),
    "backends.nvidia.driver:CudaDriver.is_active": (),
    "backends.compiler:GPUTarget": ("backend", "arch", "warp_size"),
    "tools.tensor_descriptor:TensorDescriptor": ("base",),
    "knobs:nvidia.dump_ptxas_log": (),
    "knobs:nvidia.scope": (),
    "knobs:nvidia.cuobjdump": (),
    "knobs:nvidia.nvdisasm": (),
}


def find(path: str) -> Any:
    module, names = path.split(":")
    return functools.reduce(getattr, names.split("."), importlib.import_module(f"triton.{module}"))


def require_known_layout() -> None:
    """Refuse a triton in which anything used here has moved, rather than mis-measure with it."""
    for path, leading in _NEEDED.items():
        try:
            found = find(path)
            moved = (
                leading and tuple(inspect.signature(found).parameters)[: len(leading)] != leading
            )
        except (ImportError, AttributeError):
            moved = True
        if moved:
            raise Unavailable(
                f"FlashCourse cannot trace kernels with triton {triton.__version__}: "
                f"triton.{path.replace(':', '.')} has moved or changed.\n"
                'Install a release that it knows: pip install "triton>=3.6,<3.10"'
            )


require_known_layout()
interpreter = importlib.import_module("triton.runtime.interpreter")
Jit, Descriptor = find("runtime.jit:JITFunction"), find("tools.tensor_descriptor:TensorDescriptor")
KERNEL_TYPES = (Jit, interpreter.InterpretedFunction)
jit_run = Jit.run
# The first conversion imports the compiler, which keeps references to functions of `tl`. Left until
# a launch, it would keep the interpreter's stand-ins for them.
interpreter._implicit_cvt(0)


@contextlib.contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    before = dict(vars(owner))
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name in values:
            if name in before:
                setattr(owner, name, before[name])
            else:
                delattr(owner, name)
