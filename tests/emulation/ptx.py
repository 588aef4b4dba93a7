"""Run PTX on the CPU, by translating it to C, an instruction at a time.

This checks what a CUDA compiler made of a kernel, which the simulator cannot. It knows
only the instructions met so far, and refuses any other. Blocks run one after another, and
a block's threads take turns at barriers, so it finds no races. It does find misalignment.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

RUNTIME = Path(__file__).with_name("ptx_runtime.h")

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"}
_ARITHMETIC |= {"and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_DIRECTIONS = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_FORMULAS = {
    "mov": "{0}",
    "cvta": "{0}",
    "neg": "-{0}",
    "fma": "FMA({0}, {1}, {2})",
    "sqrt": "sqrt({0})",
    "rsqrt": "1 / sqrt({0})",
    "rcp": "1 / {0}",
    "ex2": "exp2({0})",
    "lg2": "log2({0})",
    "copysign": "copysign({1}, {0})",
    "prmt": "permute({0}, {1}, {2})",
}
_SPECIAL = {"%tid.x": "tid", "%ntid.x": "ntid", "%ctaid.x": "ctaid", "%nctaid.x": "nctaid"}
_DECLARATION = re.compile(r"\.(param|local|shared|global|const)\s.*?\.([busf]\d+)\s+([\w$]+)(.*)")


class Program:
    """A module's one kernel."""

    def __init__(self, ptx, signature):
        self.name, parameters = re.search(r"\.entry\s+([\w$]+)\(([^)]*)\)", ptx).groups()
        self.ptx, self.parameters = ptx, len(signature)
        # A launch gives each parameter eight bytes.
        assert len(re.findall(r"\.param \.[usbf]\d+ [^[,]+(?:,|$)", parameters)) == len(signature)
        words = ", ".join(f"words + {8 * k}" for k in range(self.parameters))
        source = f"{_translate(ptx)}\nstatic void thread(void) {{ {self.name}({words}); }}"
        flags = [
            "-shared",
            "-fPIC",
            "-w",
            "-fwrapv",
            "-fno-strict-aliasing",
            "-ffp-contract=off",
            "-x",
            "c",
        ]
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/kernel.so"
            command = ["cc", *flags, "-include", RUNTIME, "-", "-o", path, "-lm"]
            subprocess.run(command, input=source.encode(), check=True)
            self._library = ctypes.CDLL(path)
        self._has_barrier = "barrier()" in source

    def run(self, words, first, blocks, threads):
        misaligned = self._library.run(words, first, blocks, threads, self._has_barrier)
        assert not misaligned, "a load or store was misaligned"


def _translate(ptx):
    ptx = re.sub(r"//.*|^\s*\.(version|target|address_size|pragma|maxntid).*", "", ptx, flags=re.M)
    header = r"(?:\.\w+\s+)*\.(?:func|entry)\s+(\([^)]*\))?\s*([\w$]+)\s*(\([^)]*\))?"
    statement = r"[^;{}\s](?:[^;{}]|\{[^;{}]*\})*;"
    tokens = re.finditer(rf"{header}|(?P<plain>[{{}};]|[\w$]+:(?!:))|{statement}", ptx)
    return "\n".join(map(_token, tokens))


def _token(token):
    if token[2]:
        return _header(token)
    if token["plain"]:
        return token[0].replace(":", ":;")
    return _statement(" ".join(token[0][:-1].split()))


def _header(token):
    declared = [*(token[1] or "()")[1:-1].split(","), *(token[3] or "()")[1:-1].split(",")]
    names = [_DECLARATION.search(text)[3] for text in declared if text.strip()]
    return f"static void {token[2]}({', '.join(f'void *{name}' for name in names)})"


def _statement(text):
    if registers := re.fullmatch(r"\.reg ?\.\w+ (.*)", text):
        many = re.fullmatch(r"(\S+)<(\d+)>", registers[1])
        names = [f"{many[1]}{k}" for k in range(int(many[2]))] if many else registers[1].split(",")
        return f"Register {', '.join(map(_name, names))};"
    if text.startswith("."):
        space, kind, name, rest = _DECLARATION.search(text).groups()
        storage = "" if space in ("param", "local") else "static"
        return f"{storage} _Alignas(16) {_c_type(kind)} {name}{rest or '[1]'};"
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", text).groups()
    operands = [part.strip() for part in re.findall(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+", rest)]
    code = _instruction(*re.match(r"(\w+)(.*)", opcode).groups(), operands)
    return f"if ({_read(guard, 'pred')}) {{ {code} }}" if guard else code


def _instruction(operation, suffix, operands):
    modifiers = suffix.split(".")[1:]
    kinds = [m for m in modifiers if re.fullmatch(r"[busf]\d+|pred", m)]
    if operation in ("ld", "st", "atom", "red"):
        return _access(operation, modifiers, kinds[0], operands)
    if not kinds:
        return _control(operation, operands)
    kind, target, sources = kinds[-1], operands[0], operands[1:]
    if "{" in target + sources[0]:
        return _move_halves(kind, target, sources[0])
    values = [_read(source, kind) for source in sources]
    result, value = _compute(operation, modifiers, kinds, sources, values)
    code = _write(target, result, value)
    for direction in _DIRECTIONS.keys() & set(modifiers):
        code = f"fesetround({_DIRECTIONS[direction]}); {code} fesetround(FE_TONEAREST);"
    return code


def _control(operation, operands):
    if operation == "call":
        name = next(part for part in operands if part[0] != "(")
        arguments = ", ".join(filter(None, (p[1:-1].strip() for p in operands if p[0] == "(")))
        return f"{name}({arguments});"
    if operation == "bra":
        return f"goto {operands[0]};"
    if operation in ("membar", "fence"):
        return "__sync_synchronize();"
    return {"ret": "return;", "bar": "barrier();", "barrier": "barrier();"}[operation]


def _access(operation, modifiers, kind, operands):
    stores = operation in ("st", "red")
    base, _, offset = operands[not stores][1:-1].partition("+")
    data = operands[stores].strip("{}").split(",")
    address = f"{_read(base, 'u64')} + {offset or 0}"
    places = [f"AT({_c_type(kind)}, {address}, {len(data)})[{k}]" for k in range(len(data))]
    if operation == "ld":
        pairs = list(zip(data, places, strict=True))
        pairs.sort(key=lambda pair: pair[0].strip() == base)  # Overwrite the address last.
        return " ".join(_write(register, kind, place) for register, place in pairs)
    if operation == "st":
        return " ".join(f"{p} = {_read(d, kind)};" for d, p in zip(data, places, strict=True))
    given = [_read(operand, kind) for operand in operands[2 - stores :]]
    updates = {"add": "old + {0}", "min": "MIN(old, {0})", "max": "MAX(old, {0})", "exch": "{0}"}
    updates["cas"] = "old == {0} ? {1} : old"
    new = next(updates[m] for m in modifiers if m in updates).format(*given)
    returned = "" if stores else _write(data[0], kind, "old")
    return f"{{ {_c_type(kind)} old = {places[0]}; {places[0]} = {new}; {returned} }}"


def _move_halves(kind, target, source):
    parts = (target if "{" in target else source).strip("{}").split(",")
    bits = int(kind[1:]) // len(parts)
    if "{" in source:
        shifted = [f"(u64){_read(p, f'u{bits}')} << {k * bits}" for k, p in enumerate(parts)]
        return _write(target, kind, " | ".join(shifted))
    whole = _read(source, kind)
    return " ".join(
        _write(part, f"u{bits}", f"{whole} >> {k * bits}")
        for k, part in enumerate(parts)
        if part.strip() != "_"
    )


def _compute(operation, modifiers, kinds, sources, values):
    """Return the type of an instruction's result, and the C for it."""
    kind, real = kinds[-1], kinds[-1][0] == "f"
    if operation == "setp":
        return "pred", _compare(modifiers[0], real, *values)
    if operation == "cvt":
        rounding = next((_ROUNDINGS[m] for m in modifiers if m in _ROUNDINGS), "")
        value = f"{rounding}({values[0]})"
        if "sat" in modifiers:
            value = f"fmin(fmax({value}, 0), 1)"
        saturates = real and kinds[0][0] != "f"
        return kinds[0], f"saturated({value}, LIMITS_{kinds[0]})" if saturates else value
    if operation in ("mul", "mad") and not real:
        bits, wide = int(kind[1:]), f"({kind[0]}128){values[0]} * {values[1]}"
        result = f"{kind[0]}{2 * bits}" if "wide" in modifiers else kind
        product = f"({wide} >> {bits})" if "hi" in modifiers else wide
        return result, product + "".join(f" + {_read(more, result)}" for more in sources[2:])
    if operation in ("shl", "shr"):
        shift = "<<" if operation == "shl" else ">>"
        return (
            kind,
            f"({_c_type(kind)[0]}128){values[0]} {shift} MIN({_read(sources[1], 'u32')}, 64)",
        )
    if operation in _ARITHMETIC:
        assert "cc" not in modifiers
        value = f"{values[0]} {_ARITHMETIC[operation]} {values[1]}"
        return kind, f"{values[1]} ? {value} : -1" if operation in (
            "div",
            "rem",
        ) and not real else value
    bits = kind[1:]
    formulas = _FORMULAS | {
        "selp": "{0} : {1}",
        "not": "!{0}" if kind == "pred" else "~{0}",
        "abs": "fabs({0})" if real else "llabs({0})",
        "min": "fmin({0}, {1})" if real else "MIN({0}, {1})",
        "max": "fmax({0}, {1})" if real else "MAX({0}, {1})",
        "bfi": "insert({0}, {1}, {2} & 255, {3} & 255)",
        "clz": f"{{0}} ? __builtin_clzll({{0}}) - (64 - {bits}) : {bits}",
    }
    assert "NaN" not in modifiers
    value = formulas[operation].format(*values)
    return kind, f"{_read(sources[2], 'pred')} ? {value}" if operation == "selp" else value


def _compare(test, real, a, b):
    unordered = f"({a} != {a} || {b} != {b})"
    if test in ("nan", "num"):
        return unordered if test == "nan" else f"!{unordered}"
    plain = f"{a} {_COMPARISONS[test[:2]]} {b}"
    if not real:
        return plain
    return f"{unordered} || {plain}" if test.endswith("u") else f"!{unordered} && {plain}"


def _read(operand, kind):
    operand, c_type = operand.strip(), _c_type(kind)
    if operand[0] == "!":
        return f"!{_read(operand[1:], kind)}"
    if re.fullmatch(r"0[dDfF][0-9A-Fa-f]+", operand):
        return f"(Register){{0x{operand[2:]}}}.{c_type}"
    if re.fullmatch(r"-?\d\w*", operand):
        number = int(operand.rstrip("U"), 0)
        return f"({c_type}){number != 0:d}" if kind == "pred" else f"({c_type}){number}ULL"
    if operand in _SPECIAL:
        return f"({c_type}){_SPECIAL[operand]}"
    return f"{_name(operand)}.{c_type}" if operand[0] == "%" else f"VALUE({operand}, {c_type})"


def _write(register, kind, value):
    # An integer is extended, as a load or conversion into a wider register requires.
    field = kind if kind[0] == "f" else f"{_c_type(kind)[0]}64"
    return f"{_name(register)}.{field} = ({_c_type(kind)})({value});"


def _c_type(kind):
    return "u8" if kind == "pred" else kind.replace("b", "u")


def _name(register):
    return register.strip().replace("%", "_")
