"""What to do about an exception in a kernel or its launcher. An error that is not listed gets nothing."""

import re
from collections.abc import Sequence

from flashcourse.core.verdict import Line
from flashcourse.workbench import CannotSimulate

_WHERE = (
    "To choose element by element, use tl.where; to load or store only some elements, pass `mask=`."
)
_LOAD = "A pointer is an address. `tl.load(x_ptr + offsets)` reads the values stored there."
_NO_INDEX = (
    "A block cannot be sliced or indexed, except with `None` and `:`. Print the whole block, select "
    "elements with tl.where, and access memory with tl.load and tl.store."
)
_TL_ONLY = (
    "A kernel works on blocks, which NumPy, torch and `math` do not accept. Use `tl`'s function "
    "instead."
)
_SHAPES = (
    "The shapes do not match. A vector with one number for each row needs `[:, None]` before it is "
    "combined with a matrix."
)
_SHAPES_OF_ACCESS = (
    "The addresses, the mask and any values must broadcast to the shape of the addresses. Print each "
    "shape. A vector of addresses needs a mask with one axis; beside a matrix, a vector with one "
    "number for each row needs `[:, None]`."
)
_RESHAPE = (
    "A block that a tensor descriptor loads has as many axes as the tensor. Make it a matrix with "
    "`.reshape(rows, columns)`."
)
_DTYPES = (
    "A kernel takes only Triton's dtypes, such as tl.float32, and not those of torch, NumPy or "
    "Python. For the dtype of a block, write `x.dtype`."
)
_ON_CPU = (
    "The checks pass CPU tensors, and the machine may have no GPU. Allocate on the inputs' device, "
    "and query the GPU only `if q.is_cuda`."
)
_LOGIC = (
    "Between masks write `&`, `|` and `~`, with each comparison in parentheses. Python's `and`, `or` "
    "and `not` need a single truth value, and a block has many."
)

# What the error says, what its line holds, and the hint. The first that matches both is used.
_HINTS = (
    # Launching
    ("Cannot call @triton.jit'd", r"\btl\.cdiv", "`tl` is for kernels. A launcher uses triton.cdiv."),
    ("Cannot call @triton.jit'd", "", "Launch a kernel with its grid: `kernel[grid](...)`."),
    ("'function' object is not subscriptable", r"\]\(", "Decorate the kernel with @triton.jit."),
    ("a grid is a tuple", "", "A grid with one axis needs its comma: `kernel[(programs,)]`."),
    ("a grid counts programs", "", "`/` gives a float. triton.cdiv divides and rounds up."),
    ("in the launch of", "", "The launch must give each of the kernel's parameters, by name or by position."),
    ("a kernel cannot take", "", "Pass a torch tensor, a number or a tuple."),
    ("active drivers|(?i:not compiled with CUDA|NVIDIA driver|no CUDA GPUs)", "", _ON_CPU),
    ("^(Assertion|Value|Runtime)Error", r"is_cuda|['\"]cuda['\"]", _ON_CPU),
    ("", "static_assert", "This tl.static_assert is false for the sizes that the kernel was given."),
    # Sizes
    ("power of 2", r"reshape\(.*-1", "There is no -1 in a block's shape. Add an axis with `[:, None]`."),
    ("power of 2", "", "Every side of a block must be a power of two. Round the size up, and mask the extra positions."),
    (
        "must be of type tl.constexpr|must have type `constexpr",
        "",
        "A block's shape is fixed at compile time. Annotate a size with `: tl.constexpr`, and write `start + tl.arange(0, BLOCK)` rather than a range that begins at `start`.",
    ),
    (r"arange\(\) missing", "", "tl.arange takes both ends: `tl.arange(0, BLOCK)`."),
    (r"program_id", r"program_id\((\)|[3-9])", "Name the grid's axis, from 0 to 2: `tl.program_id(0)`."),
    ("'function' and", r"program_id(?!\()", "tl.program_id is a function: call `tl.program_id(0)`."),
    ("not iterable", r"tl\.(zeros|full)\(\w", "A shape is a list: `tl.zeros([BLOCK], tl.float32)`."),
    (r"(zeros|full)\(\) missing.*'dtype'", "", "There is no default dtype. Add one, such as tl.float32."),
    # Masks
    ("is applied to a block", "", _LOGIC),
    ("used as a condition", r"^(if|elif|while)\b| if ", f"`if` needs one value. {_WHERE}"),
    (
        "used as a condition",
        "[<>].*[<>]",
        "Put each comparison in parentheses, and join them with `&`: `(i >= 0) & (i < n)`.",
    ),
    ("`other` cannot be provided", "", "`other` is the value of the lanes where `mask` is false. Give both."),
    # Block pointers
    ("Block pointers have been removed", "", "This Triton has no block pointers. Use a block of plain pointers with a mask, or a tensor descriptor."),
    ("through a block pointer", r"\.(load|store)\(\[", "A descriptor stays within its own `shape` and `strides`. Are those the tensor's?"),
    ("through a block pointer.* (past the end|not part)", r"^(?!.*boundary_check)", 'List in `boundary_check` each axis on which the block can extend past the tensor, and give a load `padding_option="zero"`.'),
    ("through a block pointer", "", "Are `shape` and `strides` those of the tensor? Does `boundary_check` list each axis on which the block can extend past the tensor?"),
    ("a block pointer with no padding", "", 'Triton lets those lanes hold any bits, and 0 × NaN is NaN. Pass `padding_option="zero"`.'),
    ("a masked load with no `other`", "", "Triton lets those lanes hold any bits, and 0 × NaN is NaN. Pass `other=0.0`, or replace them with tl.where."),
    ("cannot be specified for .*block pointers", "", "A block pointer takes `boundary_check=(0, 1)` in place of a mask."),
    ("Block element type", "", "A block pointer's store does not convert. Cast first: `x.to(out_ptr.dtype.element_ty)`."),
    ("BlockPointerHandle", "", "A block pointer is moved with `p = tl.advance(p, offsets)`."),
    # Pointers and values
    ("invalid operands of type pointer", r"/(?<!//)(?!/)", "An offset is a whole number. Divide with `//`."),
    ("invalid operands of type.*pointer|cannot add pointers", "", _LOAD),
    ("Unsupported ptr type", r"tl\.store", "tl.store takes the addresses first, and then the values."),
    ("Unsupported ptr type", "", "tl.load takes addresses: a tensor argument plus offsets."),
    ("cannot be block type if pointer", "", "This is one address. Add the offsets to the pointer."),
    (
        r"'tensor' has no len|no attribute '(size|stride)'|index out of range",
        r"len\(|\.size\(|\.stride\(|_ptr\.shape",
        "A kernel gets a pointer, not a tensor. Pass its sizes and strides as arguments.",
    ),
    # Habits from NumPy and torch
    ("'torch.dtype' object has no attribute", r"\.to\(|\btl\.", _DTYPES),
    (r"'((numpy\.)?(float|u?int|bool)\d*|str)'( object)? has no attribute '(to_ir|scalar|is_\w+)'", r"\.to\(|\btl\.(zeros|full|cast)\(|dtype", _DTYPES),
    (r"\btensor\b|block|to_tensor|'type'|'scalar'", r"\b(np|numpy|torch|math)\.\w+\(", _TL_ONLY),
    ("unsupported operand.* @", "", "`@` does not work on blocks. Use tl.dot(a, b)."),
    ("language' has no attribute '(matmul|mm)'", "", "The matrix product is tl.dot(a, b)."),
    ("language' has no attribute 'inf'", "", 'Write `float("inf")`.'),
    (r"unsupported operand.* \*\*", "", "A block has no `**`. Multiply, or use tl.sqrt or tl.exp2."),
    ("'tensor' object has no attribute '(astype|float|half)'", "", "Convert with `x.to(tl.float32)`."),
    ("'tensor' object has no attribute 'unsqueeze'", "", "Add an axis with `x[:, None]` or `x[None, :]`."),
    ("'tensor' object has no attribute '(mT|t|transpose)'", "", "Transpose with `tl.trans(x)`."),
    ("'tensor' object has no attribute 'masked_fill", "", "Use `tl.where(keep, x, value)`."),
    ("keyword argument '(dim|keepdims?)'", "", "In `tl` these are called `axis` and `keep_dims`."),
    ("integer|whole number|shape", r"tl\.(max|min)\(\w+, (?!axis|dim)[a-z]", "tl.max reduces along an axis. For the element-wise maximum of two blocks, use tl.maximum."),
    ("unsupported tensor index", r"\.load\(\[.*\]\)\[", f"A block cannot be indexed. {_RESHAPE}"),
    ("unsupported tensor index|'tensor' object does not support item", "", _NO_INDEX),
    ("not iterable|one whole number", r"\w\[(?!:|None)", _NO_INDEX),
    ("'generator' object", r"\brange\(", "A block of indices is `tl.arange(0, BLOCK)`."),
    # Shapes and dtypes
    ("make_shape_compatible|Expected pointer argument to have shape|Cannot broadcast", r"tl\.(load|store)\(", _SHAPES_OF_ACCESS),
    ("make_shape_compatible|Expected pointer argument to have shape|Cannot broadcast", "", _SHAPES),
    ("equal reduction dimensions|not compatible for matmul", "", "tl.dot takes (M, K) and (K, N). Is a tl.trans missing?"),
    (r"tl\.dot cannot multiply.*\(1, \d+, \d", "", f"tl.dot multiplies matrices, and one of these blocks has extra axes of size 1. {_RESHAPE}"),
    (r"tl\.dot cannot multiply.*\(\d+,\)", "", "tl.dot multiplies matrices. For vectors, use tl.sum(a * b)."),
    (r"tl\.dot cannot multiply", "", "Both blocks must have the same number of axes, which is two for matrices."),
    (
        "must be same dtype",
        r"\.to\([^()]*tl\.b?float\d+",
        "A hard-coded dtype suits only some inputs, and they may be float16, bfloat16 or float32. Cast to the other operand's dtype: `x.to(y.dtype)`.",
    ),
    ("must be same dtype", "", "Both operands of tl.dot must have the same dtype. Cast the computed operand to the dtype of the loaded one, as in `p.to(v.dtype)`."),
    (r"Expected dtype \['fp32'", "", "This function needs float32. Convert first, with `.to(tl.float32)`."),
    ("exceeds dtype primitive_bitwidth", r"tl\.r?sqrt", "A square root needs a float. Compute the scale in the launcher."),
    (r"libdevice\.\w+ does not take", "", "Most of libdevice needs float32. Convert first, with `.to(tl.float32)`."),
)  # fmt: skip


def of(kind: str, text: str, lines: Sequence[Line]) -> str:
    if kind == CannotSimulate.__name__:  # it is no mistake, whatever its line holds
        return ""
    said, source = f"{kind}: {text}", lines[-1].source if lines else ""
    fitting = (c for words, code, c in _HINTS if re.search(words, said) and re.search(code, source))
    return next(fitting, "")
