"""Running a kernel in Triton's own interpreter, given real bf16, libdevice and checked memory.

Importing this module patches Triton for the whole process, which must have started Triton with TRITON_INTERPRET=1.
"""

import ctypes
import itertools

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

BF16 = np.dtype(ml_dtypes.bfloat16)
LIBDEVICE = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "pow": np.power,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
}

_readable, _writable = [], []  # (address, bytes) of the running trial's tensors
_stored_dtype = interpreter._get_np_dtype


def _numpy_dtype(dtype):
    return BF16 if dtype.scalar == tl.bfloat16 else _stored_dtype(dtype)


def _cast(self, source, dtype, *_):
    return TensorHandle(source.data.astype(_numpy_dtype(dtype)), dtype.scalar)


def _locate(addresses, dtype, regions, verb):
    """The tensor that holds all of `addresses`, as an array of `dtype`, and their places in it."""
    low, high = int(addresses.min()), int(addresses.max())
    for start, size in regions:
        if start <= low and high + dtype.itemsize <= start + size:
            memory = np.frombuffer((ctypes.c_char * size).from_address(start), dtype, size // dtype.itemsize)
            return memory, (addresses - np.uint64(start)).view(np.int64) // dtype.itemsize
    raise IndexError(f"it {verb} out of bounds")


def _load(self, pointers, mask, other, *_):
    element = pointers.get_element_ty()
    dtype = _numpy_dtype(element)
    undefined = np.nan if element.is_floating() else 0x55
    values = np.full(pointers.data.shape, undefined if other is None else other.data, dtype)
    live = np.broadcast_to(mask.data, values.shape).astype(bool)
    if live.any():
        memory, places = _locate(pointers.data[live], dtype, _readable, "reads")
        values[live] = memory[places]
    return TensorHandle(values, element)


def _store(self, pointers, value, mask, *_):
    live = np.broadcast_to(mask.data, pointers.data.shape).astype(bool)
    if live.any():
        memory, places = _locate(pointers.data[live], _numpy_dtype(pointers.get_element_ty()), _writable, "writes")
        memory[places] = np.broadcast_to(value.data, live.shape)[live]


def _dot(self, a, b, total, *_):
    left, right = (operand.data.astype(total.data.dtype) for operand in (a, b))
    return TensorHandle(left @ right + total.data, total.dtype.scalar)


def _elementwise(function):
    def call(x, *rest):
        others = (value.handle.data if isinstance(value, tl.tensor) else value for value in rest)
        return tl.tensor(TensorHandle(function(x.handle.data, *others), x.dtype.scalar), x.type)

    return call


interpreter._get_np_dtype = _numpy_dtype
InterpreterBuilder.cast_impl = InterpreterBuilder.create_fp_to_fp = _cast
InterpreterBuilder.get_bf16 = lambda self, value: TensorHandle(np.array([value], BF16), tl.bfloat16)
InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store = _load, _store
InterpreterBuilder.create_dot = _dot
for _name, _function in LIBDEVICE.items():
    setattr(libdevice, _name, _elementwise(_function))


def _argument(value):
    """The interpreter would leave a float as Python's, which has no `to` and computes in double."""
    if isinstance(value, float):
        return tl.tensor(TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
    return interpreter._implicit_cvt(value)


def launch(kernel, trial):
    """Returns whether the whole grid ran."""
    _writable[:] = [(buffer.tensor.data_ptr(), buffer.tensor.nbytes) for buffer in trial.outputs.values()]
    _readable[:] = [(buffer.tensor.data_ptr(), buffer.tensor.nbytes) for buffer in trial.inputs.values()] + _writable
    grid = (*trial.task.grid(**trial.shape), 1, 1)[:3]
    programs = list(itertools.product(*map(range, grid)))
    count = min(trial.task.cpu_programs or len(programs), len(programs))
    function = kernel.function.rewrite()
    names = trial.task.parameters.split()
    patches = interpreter._patch_lang(function)
    try:
        arguments = [
            value if name in trial.task.constexprs else _argument(value)
            for name, value in zip(names, trial.arguments(kernel.tiles), strict=True)
        ]
        interpreter.interpreter_builder.set_grid_dim(*grid)
        with np.errstate(all="ignore"):
            for place in np.linspace(0, len(programs) - 1, count).round().astype(int):
                interpreter.interpreter_builder.set_grid_idx(*programs[place])
                function(*arguments)
    finally:
        if patches:
            patches.restore()
    return count == len(programs)
