"""One shape and one kind of input for a task: guarded buffers, and the comparison of what a kernel left in them."""

import math

import torch

from benchmarks.mutation.hard_inputs import HARD, activations_of
from benchmarks.mutation.tasks import IGNORED, TASKS, VOCABULARY

TOLERANCE = 2**-6  # of a result's size: four roundings to bf16
# Where rounding is the question, an error must be twice that, and this many times the worst that the model makes.
TIMES_THE_MODEL = 8
NEGLIGIBLE = 2**-50  # an absolute error
GUARD = 1 << 16  # bytes on each side of a buffer
BLANK = -1  # in every byte: a NaN that no arithmetic gives
RUN = 3072  # elements: several whole rows of the narrow tensors
CHUNK = 1 << 24  # elements that are drawn or compared at a time


def _signs(like):
    return torch.randn_like(like).sign()


def _at_the_limits(noise, limit):
    """Long runs of one sign at the end of the range, nearly constant."""
    runs = _signs(noise.new_empty(noise.numel() // RUN + 1)).repeat_interleave(RUN)[: noise.numel()]
    return runs * limit * (1 - (noise > 2.5) / 128)


# From standard normal noise and the tensor's limit to values.
REGIMES = {
    "ordinary": lambda noise, limit: noise,
    "tiny": lambda noise, limit: noise * 1e-3,
    "wide": lambda noise, limit: noise * limit / 2,
    "far_below_zero": lambda noise, limit: limit * (noise / 256 - 1),
    "at_the_limits": _at_the_limits,
    "every_magnitude": lambda noise, limit: _signs(noise) * limit * (-8 * noise.abs()).exp() * (noise > -1.5),
}


class Buffer:
    def __init__(self, shape, dtype, device):
        size = math.prod(shape) * dtype.itemsize
        self.bytes = torch.empty(2 * GUARD + size + -size % 8, dtype=torch.int8, device=device)
        self.tensor = self.bytes[GUARD : GUARD + size].view(dtype).view(shape)
        self.guards = (self.bytes[:GUARD], self.bytes[GUARD + size :])
        for guard in self.guards:
            guard.fill_(BLANK)

    def guards_hold(self):
        return (torch.cat(self.guards) == BLANK).all()

    def checksum(self):
        return self.bytes.view(torch.int64).sum()


class Trial:
    def __init__(self, task_name, shape, regime, device):
        self.task, self.shape, self.device = TASKS[task_name], shape, device
        self.is_hard, regimes = regime in HARD, [*REGIMES, *HARD]
        torch.manual_seed(sum(shape.values()) * len(regimes) + regimes.index(regime))
        self.inputs = {}
        for name, (extents, limit) in self.task.inputs(**shape).items():
            self.inputs[name] = self._draw(extents, limit, REGIMES["ordinary" if self.is_hard else regime])
        tensors = {name: buffer.tensor for name, buffer in self.inputs.items()}
        if self.is_hard:
            HARD[regime](activations_of(self.task, tensors), tensors)
        self.outputs = {
            name: Buffer(extents, self.task.output_dtype, device)
            for name, extents in self.task.outputs(**shape).items()
        }
        # On a CPU the interpreter checks each store instead.
        self.checksums = {name: buffer.checksum() for name, buffer in self.inputs.items() if device != "cpu"}
        self.rows = self._compared_rows()
        self.expected = self.task.formula(tensors, self.rows)
        modelled = self.task.model(tensors, self.rows)
        self.model_error = {name: float(self._errors(name, modelled[name]).max()) for name in self.outputs}
        self.spoilt = False

    def _draw(self, extents, limit, regime):
        if limit in ("ids", "targets"):
            buffer = Buffer(extents, torch.int64, self.device)
            buffer.tensor.random_(VOCABULARY)
            edges = torch.tensor([VOCABULARY - 1, 0, IGNORED if limit == "targets" else 1])
            edges = edges[torch.randperm(3)][: extents[0]]
            buffer.tensor[: len(edges)] = edges.to(self.device)
            return buffer
        buffer = Buffer(extents, torch.bfloat16, self.device)
        if self.device == "cpu" and "IDS" in self.inputs:  # rows that no id names then take no memory
            parts = [buffer.tensor[row] for row in self.inputs["IDS"].tensor.tolist()]
        else:
            parts = buffer.tensor.view(-1).split(CHUNK)
        for part in parts:
            part.copy_(regime(torch.randn(part.shape, device=self.device), limit).clamp(-limit, limit))
        return buffer

    def _compared_rows(self):
        """Every row, or at a large shape both ends and a sample. The others must only be written and finite."""
        count = self.shape["M"]
        width = max(buffer.tensor[0].numel() for buffer in self.inputs.values())
        if "Q" in self.inputs:
            width = max(width, 24 * count)  # the scores
        budget = max(CHUNK // width, 64)
        if count <= budget:
            return torch.arange(count, device=self.device)
        ends = torch.arange(budget // 4)
        return torch.cat([ends, count - 1 - ends, torch.randint(count, (budget // 2,))]).to(self.device)

    def arguments(self, tiles):
        tensors = {name: buffer.tensor for name, buffer in (self.inputs | self.outputs).items()}
        values = tensors | self.task.sizes(**self.shape) | self.task.scalars | self.task.constexprs | dict(tiles)
        return [values[name] for name in self.task.parameters.split()]

    def blank_outputs(self):
        for buffer in self.outputs.values():
            buffer.bytes.fill_(BLANK)

    def difference(self, only_rounding=False, whole_grid=True):
        """What is wrong after a launch, or None."""
        checks = []  # (whether it holds, what to say if not), read back at once: each wait for a shared GPU is slow
        for name, buffer in (self.inputs | self.outputs).items():
            checks.append((buffer.guards_hold(), f"memory next to {name} was written"))
            if name in self.checksums:
                checks.append((buffer.checksum() == self.checksums[name], f"the input {name} was written"))
        memory_checks = len(checks)
        for name, buffer in self.outputs.items():
            for part in buffer.tensor.view(-1).split(8 * CHUNK) if whole_grid else ():
                checks.append((part.isfinite().all(), f"{name} is unwritten or not finite somewhere"))
        wrong = {name: self._wrong_elements(name, only_rounding, whole_grid) for name in self.outputs}
        holds = torch.stack([check for check, _ in checks] + [~mask.any() for mask in wrong.values()]).tolist()
        if all(holds):
            return None
        failed = holds.index(False)
        self.spoilt = failed < memory_checks
        if failed < len(checks):
            return checks[failed][1]
        name = list(wrong)[failed - len(checks)]
        first = tuple(wrong[name].nonzero()[0].tolist())
        index = (int(self.rows[first[0]]), *first[1:])
        actual, expected = self.outputs[name].tensor[index], self.expected[name][0][first]
        error = float(self._errors(name, self.outputs[name].tensor[self.rows])[first])
        shares = f"off by {error:.2g} of its size, and the model by at most {self.model_error[name]:.2g}"
        return f"{name}{list(index)} is {float(actual):.6g}, not {float(expected):.6g}: {shares}"

    def _errors(self, name, actual):
        """As shares of each element's size."""
        expected, size = self.expected[name]
        excess = (actual.double() - expected).abs() - NEGLIGIBLE
        return torch.where(excess <= 0, 0, excess / size).nan_to_num(math.inf, math.inf)

    def _wrong_elements(self, name, only_rounding, whole_grid):
        actual, tolerance = self.outputs[name].tensor[self.rows], TOLERANCE
        if only_rounding or self.is_hard:
            tolerance = max(2 * TOLERANCE, TIMES_THE_MODEL * self.model_error[name])
        wrong = self._errors(name, actual) > tolerance
        return wrong if whole_grid else wrong & (actual.view(torch.int16) != BLANK)
