"""Edits that leave a kernel's value over the reals as it is, and change how it rounds, underflows or overflows."""

import ast
from collections import defaultdict

PRECISION = ("narrowed", "accumulator", "upcast", "tf32")
FORM = ("cancelled", "distributed", "square", "one_pass", "rescaled", "exponent")
KINDS = PRECISION + FORM

NARROW = ("tl.bfloat16", "tl.float16")
FLOAT_SCALARS, INTEGER_TENSORS = {"eps", "scale"}, {"T", "IDS"}
FLOAT_FUNCTIONS = set("dot erf exp exp2 fdiv fma log log1p log2 pow rsqrt sigmoid softmax sqrt tanh".split())


def called(node):
    if isinstance(node, ast.Call):
        return node.func.attr if isinstance(node.func, ast.Attribute) else ast.unparse(node.func)
    return None


def is_upcast(call):
    return called(call) == "to" and ast.unparse(call).endswith(("tl.float32)", "tl.float64)"))


def _is(node, *operators):
    return isinstance(node, ast.BinOp) and isinstance(node.op, operators)


def _names(node):
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}


def _filled(template, **parts):
    text = template.format(**{name: f"({ast.unparse(part)})" for name, part in parts.items()})
    statement = ast.parse(text).body[0]
    return statement.value if isinstance(statement, ast.Expr) else statement


class Floats:
    """A guess at which expressions of a module are floats. A wrong one only costs a mutant that does not compile."""

    def __init__(self, tree):
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self.assignments = defaultdict(list)  # of each name, in any function
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign):
                for name in _names(node.targets[0]):
                    self.assignments[name].append(node.value)
            elif isinstance(node, ast.AugAssign):
                self.assignments[node.target.id].append(node.value)
            elif called(node) in functions:
                for parameter, argument in zip(functions[called(node)].args.args, node.args, strict=False):
                    self.assignments[parameter.arg].append(argument)
        for name, function in functions.items():
            self.assignments[name] += [n.value for n in ast.walk(function) if isinstance(n, ast.Return) and n.value]
        self.names, count = set(FLOAT_SCALARS), 0
        while count < (count := len(self.names)):
            self.names |= {name for name, values in self.assignments.items() if any(map(self.is_float, values))}

    def is_float(self, node):
        if isinstance(node, ast.Name):
            return node.id in self.names
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Subscript | ast.Tuple):
            return any(map(self.is_float, ast.iter_child_nodes(node)))
        name = called(node)
        if name in ("to", "cast", "zeros", "full"):
            return "float" in ast.unparse([*node.args, *(word.value for word in node.keywords)][-1])
        if name == "load":
            return not _names(node.args[0]) & INTEGER_TENSORS
        if name in (None, "store", "float"):
            return False
        return name in FLOAT_FUNCTIONS or name in self.names or any(map(self.is_float, node.args))

    def meaning(self, node):
        """What a name was last assigned, or any other expression itself."""
        if not isinstance(node, ast.Name):
            return node
        earlier = [value for value in self.assignments[node.id] if value.end_lineno < node.lineno]
        value = max(earlier, key=lambda value: value.lineno, default=node)
        return node if node.id in _names(value) else value

    def edits(self, node, swaps):
        """(kind, replacement) for one node. `swaps` gives the names that may stand in for a name."""
        if isinstance(node, ast.AugAssign) and self.is_float(node.target):
            total = ast.BinOp(node.target, node.op, node.value)
            for dtype in NARROW:
                yield "accumulator", _filled(f"{node.target.id} = {{t}}.to({dtype}).to(tl.float32)", t=total)
        if isinstance(getattr(node, "ctx", None), ast.Store) or isinstance(node, ast.Tuple) or not self.is_float(node):
            return
        for kind, template in self._of_any_float(node, swaps):
            yield kind, _filled(template, e=node)
        if isinstance(node, ast.Call):
            yield from self._of_call(node)
        if _is(node, ast.Mult, ast.Div):
            yield from self._of_product(node)

    def _of_any_float(self, node, swaps):
        yield from (("narrowed", f"{{e}}.to({dtype}).to(tl.float32)") for dtype in NARROW)
        variables = [name for name in swaps(node) if name in self.names] if isinstance(node, ast.Name) else []
        for term in ("1.0", "4096.0", "{e} * {e}", *variables):
            yield "cancelled", f"({{e}} + {term}) - {term}"
        for power in (-120, -64, 64, 110):  # in fp32, since Triton makes 0 of a tiny bf16 constant
            yield "rescaled", f"{{e}}.to(tl.float32) * {2.0**power} * {2.0**-power}"

    def _of_call(self, call):
        name, function = called(call), ast.unparse(call.func)
        if is_upcast(call):
            yield "upcast", call.func.value
        if not call.args:
            return
        first = call.args[0]
        if name == "dot":
            yield from self._of_dot(call)
        if function == "tl.sum":
            yield from self._of_sum(call)
        if name in ("exp", "exp2"):
            for shift in (-80.0, 16.0, 80.0, 126.0):
                yield "exponent", _filled(f"{function}({{a}} - {shift}) * {function}({shift})", a=first)
            if _is(difference := self.meaning(first), ast.Sub):
                for template in ("{f}({a}) / {f}({b})", "{f}({a}) * {f}(-{b})"):
                    yield "exponent", _filled(template, f=call.func, a=difference.left, b=difference.right)
        if name in ("log", "log2"):
            for factor in (2.0**-120, 2.0**20, 2.0**120):
                yield "exponent", _filled(f"{function}({{a}} * {factor}) - {function}({factor})", a=first)

    def _of_dot(self, call):
        """An operand's own cast is dropped, so that tf32 rounds it instead."""
        operands = [operand.func.value if called(operand) == "to" else operand for operand in call.args[:2]]
        wide = [_filled("{e}.to(tl.float32)", e=operand) for operand in operands]
        others = [word for word in call.keywords if word.arg not in ("input_precision", "allow_tf32")]
        for precision in ("tf32", "tf32x3"):
            chosen = ast.keyword("input_precision", ast.Constant(precision))
            yield "tf32", ast.Call(call.func, [*wide, *call.args[2:]], [*others, chosen])
        start = " + {c}" * (len(call.args) > 2)
        parts = dict(zip("abc", call.args, strict=False))
        yield from (("accumulator", _filled(f"tl.dot({{a}}, {{b}}).to({dtype}){start}", **parts)) for dtype in NARROW)

    def _of_sum(self, call):
        def summed(term):
            return ast.Call(call.func, [term, *call.args[1:]], call.keywords)

        term = call.args[0]
        for dtype in NARROW:
            yield "accumulator", _filled("{s}.to(tl.float32)", s=summed(_filled(f"{{e}}.to({dtype})", e=term)))
        if square := self._squared_difference(self.meaning(term)):
            masked, parts = square
            # The second is the same over the reals only where `b` is the mean of `a`.
            for taken in ("{b} * (2.0 * {a} - {b})", "{b} * {b} + 0.0 * {a}"):
                sums = (summed(_filled(masked.replace("TERM", text), **parts)) for text in ("{a} * {a}", taken))
                yield "one_pass", _filled("{s} - {t}", **dict(zip("st", sums, strict=True)))

    def _of_product(self, product):
        if square := self._squared_difference(product):
            masked, parts = square
            for text in ("{a} * {a} - 2.0 * {a} * {b} + {b} * {b}", "{a} * ({a} - {b}) - {b} * ({a} - {b})"):
                yield "square", _filled(masked.replace("TERM", text), **parts)
        sides = [(product.left, product.right), (product.right, product.left)]
        for total, factor in sides[: 1 + _is(product, ast.Mult)]:
            if _is(total := self.meaning(total), ast.Add, ast.Sub):
                left, right = (ast.BinOp(term, product.op, factor) for term in (total.left, total.right))
                yield "distributed", ast.BinOp(left, total.op, right)

    def _squared_difference(self, node):
        """For (a - b)², maybe masked: a template that masks a TERM in the same way, and the parts for it."""
        if called(node) == "where" and (inner := self._squared_difference(node.args[1])):
            return "tl.where({outer}, " + inner[0] + ", 0.0)", inner[1] | {"outer": node.args[0]}
        if not _is(node, ast.Mult) or ast.unparse(node.left) != ast.unparse(node.right):
            return None
        base, masked, parts = self.meaning(node.left), "TERM", {}
        if called(base) == "where":
            base, masked, parts = self.meaning(base.args[1]), "tl.where({mask}, TERM, 0.0)", {"mask": base.args[0]}
        if not _is(base, ast.Add, ast.Sub):
            return None
        subtracted = base.right if _is(base, ast.Sub) else ast.UnaryOp(ast.USub(), base.right)
        return masked, parts | {"a": base.left, "b": subtracted}
