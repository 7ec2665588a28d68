"""What the package copies by hand from gemmd.h, checked by the C compiler."""

import ctypes
import re
import struct

from gemmd import _geometry, _layers, _library, _types
from support import BUILD, run

STRUCTS = {
    "gemmd_options": _library.Options,
    "gemmd_connection_info": _library.ConnectionInfo,
    "gemmd_operand": _library.GemmOperand,
    "gemmd_gemm": _library.LayerGemm,
    "gemmd_weight": _library.Weight,
    "gemmd_array": _library.Array,
    "gemmd_result": _library.Result,
    "gemmd_tensor_info": _library.TensorInfo,
}
OPERANDS = ["a", "b", "c", "d", "bias", "scale_a", "scale_b"]
LAYER_OPERANDS = ["offsets", "index", "weight", "down", "down_bias"]
# Runs of members that the package declares as one array.
ARRAYS = {
    "operands": OPERANDS,
    "layer_operands": LAYER_OPERANDS,
    "stages_us": [
        f"{stage}_us" for stage in ("staging", "queue", "compile", "upload", "compute", "download")
    ],
}
ARGUMENTS = [
    "size",
    *OPERANDS,
    "alpha",
    "beta",
    "alpha_imag",
    "beta_imag",
    "workspace",
    "workspace_bytes",
    "stream",
    *LAYER_OPERANDS,
]


def member_claims(name, member, offset, size, is_double):
    value = f"(({name} *)0)->{member}"
    yield f"offsetof({name}, {member}) == {offset}"
    yield f"sizeof({value}) == {size}"
    yield f"_Generic({value}, double: 1, default: 0) == {int(is_double)}"


def struct_claims():
    for name, ours in STRUCTS.items():
        yield f"sizeof({name}) == {ctypes.sizeof(ours)}"
        for field, kind in (field for base in ours.__mro__ for field in vars(base).get("_fields_", ())):
            element = kind._type_ if field in ARRAYS else kind
            for index, member in enumerate(ARRAYS.get(field, [field])):
                offset = getattr(ours, field).offset + index * ctypes.sizeof(element)
                yield from member_claims(
                    name, member, offset, ctypes.sizeof(element), element is ctypes.c_double
                )


def argument_claims():
    whole = _library.ARGUMENTS.format + _library.LAYER_ADDRESSES.format
    codes = "".join(code * int(count or 1) for count, code in re.findall(r"(\d*)(\D)", whole))
    yield f"sizeof(gemmd_arguments) == {struct.calcsize(whole)}"
    for index, (member, code) in enumerate(zip(ARGUMENTS, codes, strict=True)):
        size = struct.calcsize(code)
        offset = struct.calcsize(codes[: index + 1]) - size
        yield from member_claims("gemmd_arguments", member, offset, size, code == "d")


def enumerator_claims():
    constants = {
        name: value for name, value in vars(_library).items() if name.isupper() and type(value) is int
    }
    assert {"ERROR_TIMEOUT", "VECTOR", "COLUMN_MAJOR"} <= constants.keys()
    constants |= {f"CACHE_{name.upper()}": number for number, name in enumerate(_library.CACHE_STATES)}
    constants |= {element.name.upper(): element.code for element in _types.TYPES}
    constants |= {name.upper(): number for name, number in _library.enumerators("activation").items()}
    constants |= {name.upper(): number for name, number in _library.enumerators("gate").items()}
    constants |= {
        "GROUPS_MAX": _layers.GROUPS_MAX,
        "GROUP_ROWS": _layers._GROUP_ROWS,
        "GROUP_K": _layers._GROUP_K,
        "PASS_GATE": _layers._GATE,
        "PASS_GATE_GRADIENT": _layers._GATE_GRADIENT,
        "PASS_COMBINE": _layers._COMBINE,
    }
    constants |= {
        f"PRECISION_{name.upper()}": number for name, number in _library.enumerators("precision").items()
    }
    return (f"GEMMD_{name} == {value}u" for name, value in constants.items())


def test_structs_and_enumerators_are_the_headers(tmp_path):
    claims = [*struct_claims(), *argument_claims(), *enumerator_claims()]
    lines = (f'_Static_assert({claim}, "{claim}");' for claim in claims)
    (tmp_path / "claims.c").write_text("#include <gemmd.h>\n" + "\n".join(lines))
    run("cc", "-fsyntax-only", "-I", BUILD / "include", tmp_path / "claims.c")
    assert [getattr(_geometry, name.upper()) for name in OPERANDS] == list(range(7))
    assert [getattr(_layers, name.upper()) for name in LAYER_OPERANDS] == list(range(7, 12))
    assert tuple(_library.enumerators("gate")) == _layers.GATES


def test_every_type_of_the_library_has_an_array_type_of_its_size():
    assert {element.name for element in _types.TYPES} == set(_library.enumerators("type"))
    assert [element.dtype.itemsize for element in _types.TYPES] == [element.bytes for element in _types.TYPES]
