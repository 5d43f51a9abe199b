"""A completion's code to a cleaned module that holds only allowed Triton. Nothing of the completion is run."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfe_trl.answer.kernel import autotune
from tfe_trl.answer.kernel.functions import FunctionCleaner
from tfe_trl.answer.kernel.refusals import InvalidKernel, UnsupportedKernel
from tfe_trl.answer.kernel.top_level import Scope
from tfe_trl.answer.known_values import Constexpr, literal
from tfe_trl.answer.python_text import line_pairs, quietly_parsed, with_plain_newlines
from tfe_trl.spec import allowed, limits
from tfe_trl.spec.problem import KERNEL_NAME
from tfe_trl.spec.solution import Candidate, Solution
from tfe_trl.spec.tuning import decorator_for

_ENTRY = re.compile(rf"^(?=(?:@.*\n)+def {KERNEL_NAME}\()", re.MULTILINE)


@dataclass(frozen=True)
class CleanKernel:
    candidate: Candidate = field(compare=False)
    text: str  # a module that can be imported, and that reads back as itself
    lines: Mapping[int, int]  # from a line of `text` to the first line of that statement in the source
    configs: tuple[autotune.WrittenConfig, ...] = ()  # of `@triton.autotune`; `text` has only the spec's launch


def read_kernel(candidate: Candidate) -> CleanKernel:
    """Keep `kernel` and the helpers and constants that it reaches. Raises `KernelError`."""
    scope = Scope(parse(candidate.solution.source))
    if not isinstance(scope.bindings.get(KERNEL_NAME), ast.FunctionDef | UnsupportedKernel):
        raise InvalidKernel(f"There is no kernel. Expected `@triton.jit` on `{candidate.signature}`.")
    imports = {"triton", "tl"}
    constants: dict[str, str] = {}
    functions: dict[str, ast.FunctionDef] = {}
    configs: tuple[autotune.WrittenConfig, ...] = ()
    pending = [(KERNEL_NAME, False)]
    while pending:
        name, may_be_skipped = pending.pop()
        if name in functions or name in constants:
            continue
        binding = scope.bindings.get(name)
        if name in allowed.IMPORTS:  # a helper or constant of such a name is refused where it is used
            imports.add(name)
        elif isinstance(binding, ast.FunctionDef):
            configs += _read_decorators(binding, scope)
            cleaner = FunctionCleaner(binding, scope, may_be_skipped)
            functions[name] = cleaner.function
            pending.extend(cleaner.uses.items())
        elif isinstance(binding, Constexpr):
            constants[name] = f"{name} = tl.constexpr({literal(binding.value)})"
        elif isinstance(binding, UnsupportedKernel):
            raise binding
        else:
            assert isinstance(binding, InvalidKernel)
            raise InvalidKernel(f"`{name}` cannot be used in a kernel. {binding}", binding.line)
    _check_signature(functions[KERNEL_NAME], candidate)
    header = ["\n".join(line for name, line in allowed.IMPORTS.items() if name in imports)]
    header += ["\n".join(constants[name] for name in sorted(constants))] if constants else []
    ordered = sorted(functions.values(), key=lambda function: (function.name == KERNEL_NAME, function.lineno))
    definitions = [_definition(function, candidate) for function in ordered]
    definitions[-1] = (decorator_for(candidate.launch) if configs else "") + definitions[-1]
    text = "\n\n\n".join(["\n\n".join(header), *definitions]) + "\n"
    pairs = map(line_pairs, ast.parse(text).body[-len(ordered) :], ordered)
    return CleanKernel(candidate, text, {new: old for lines in pairs for new, old in lines.items()}, configs)


def cleaned(candidate: Candidate) -> Candidate:
    """With the cleaned text as the source of each launch. Raises `KernelError`."""
    before = (
        cleaned(replace(candidate, solution=step)).solution if isinstance(step, Solution) else step
        for step in candidate.solution.before
    )
    solution = replace(candidate.solution, source=read_kernel(candidate).text, before=tuple(before))
    return replace(candidate, solution=solution)


def annotated(text: str, annotation: str) -> str:
    """A cleaned text with a task's annotation on its kernel."""
    return "import tfe_trl as tfe\n" + _ENTRY.sub(lambda _: f"{annotation}\n", text, count=1)


def parse(source: str) -> ast.Module:
    if len(source) > limits.MAX_SOURCE_CHARACTERS:
        raise InvalidKernel(f"The source is longer than {limits.MAX_SOURCE_CHARACTERS:,} characters.")
    try:
        return quietly_parsed(textwrap.dedent(with_plain_newlines(source.removeprefix("\ufeff"))))
    except SyntaxError as error:
        raise InvalidKernel(f"The source is not Python: {error.msg}.", error.lineno) from None
    except ValueError:
        raise InvalidKernel("The source is not Python: it holds a character that is not text.") from None
    except (RecursionError, MemoryError):
        raise InvalidKernel(f"The code is nested more than {limits.MAX_NESTING} deep.") from None


def _read_decorators(function: ast.FunctionDef, scope: Scope) -> tuple[autotune.WrittenConfig, ...]:
    is_jit = False
    configs: tuple[autotune.WrittenConfig, ...] = ()
    for decorator in function.decorator_list:
        path = scope.path(decorator.func if isinstance(decorator, ast.Call) else decorator) or ""
        is_jit |= path == "triton.jit"
        if path in autotune.PATHS and function.name == KERNEL_NAME and not configs:
            configs = autotune.read_configs(decorator, scope)
        elif path != "triton.jit" and path.rpartition(".")[2] != "implements":
            allowance = f"`@triton.jit`, and one `@triton.autotune` on `{KERNEL_NAME}`"
            raise InvalidKernel(f"The only decorators allowed are {allowance}.", decorator.lineno)
    if not is_jit:
        raise InvalidKernel(f"`{function.name}` needs `@triton.jit`.", function.lineno)
    return configs


def _check_signature(kernel: ast.FunctionDef, candidate: Candidate) -> None:
    kernel.args.defaults = []  # the launch gives every argument
    if f"def {KERNEL_NAME}({ast.unparse(kernel.args)}):" != candidate.signature:
        raise InvalidKernel(f"The signature must be `{candidate.signature}`.", kernel.lineno)


def _definition(function: ast.FunctionDef, candidate: Candidate) -> str:
    # Triton's JIT would turn a size that equals 1 into a constant, and so compile another kernel than the verified one.
    sizes = [
        name for name in candidate.launch.parameters if name in candidate.launch.sizes and function.name == KERNEL_NAME
    ]
    options = f"(do_not_specialize={sizes})" if sizes else ""
    return f"@triton.jit{options}\n{ast.unparse(function)}"
