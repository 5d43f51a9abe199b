"""The stated limits. Past any of them a kernel is INVALID, and host code is UNSUPPORTED."""

from tfe_trl.terms.targets import TARGET

MAX_SOURCE_CHARACTERS = 65_536
MAX_NESTING = 64  # of statements and expressions within one function
MAX_LOOP_DEPTH = 6
MAX_CALL_DEPTH = 16
MAX_INTEGER_BITS = 128  # of an integer computed at compile time
MAX_SEQUENCE_LENGTH = 256  # of a string or tuple computed at compile time
MAX_CONFIG_STEPS = 512  # items and trips of comprehensions, in reading the configs of `@triton.autotune`
MAX_UNROLLED_NODES = 50_000  # syntax nodes that Triton visits, with `tl.static_range` unrolled
MAX_COMPILED_CHARACTERS = 1_000_000  # of helpers, each counted once for each set of constants that it is called with
MAX_OPERATIONS = 10_000  # with helpers inlined and loops unrolled
MAX_THREAD_OPERATIONS = 100_000  # one for each lane that a thread holds; past this, compiling takes minutes
MAX_TILE_ELEMENTS = 262_144
MAX_SHARED_BYTES = TARGET.shared_bytes
MAX_DESCRIPTOR_BYTES = 2**31  # over the whole grid; Triton finds a program's share with 32-bit arithmetic
MAX_WORK_FACTOR = 1000  # times the spec's work

MAX_HOST_STEPS = 100_000  # expressions and statements worked out; in a program, over all its boxes together
MAX_BOXES = 64  # of shapes, in each of which the launch has one form
MAX_PROGRAM_CONFIGS = 32
MAX_PROGRAM_STEPS = 16  # launches, fills, copies and library calls in one call
MAX_PROGRAM_LAUNCHES = 128  # to verify, over all boxes and choices of configs
MAX_SCRATCH_FACTOR = 64  # times the bytes of the task's tensors, and a GiB more
