"""What the public headers offer, as the compiler sees it."""

import re
import subprocess
import tempfile

STRUCT = re.compile(r"typedef struct (ds4p_\w+) \{(.*?)\} \1;", re.DOTALL)
FUNCTION_POINTER = re.compile(r"\(\*(\w+)\)\s*\(.*?\)", re.DOTALL)
HEADER = "ds4pager/engine.h"  # which includes the other


def compile_c(root, text, *options):
    command = ["cc", f"-I{root}/include", "-include", HEADER, *options, "-x", "c", "-"]
    return subprocess.check_output(command, input=text, text=True)


def fields_of(body):
    declarators = re.split("[;,]", FUNCTION_POINTER.sub(r"\1", body))
    return [re.findall(r"\w+", each.partition("[")[0])[-1] for each in declarators if each.strip()]


def measure(root, rows):
    """Prints each row's label and the values of its C expressions."""
    calls = "".join(
        f'printf("{label}{" %lld" * len(values)}\\n", (long long){", (long long)".join(values)});'
        for label, values in rows.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        compile_c(root, f"#include <stdio.h>\nint main(void) {{{calls}}}", "-o", f"{folder}/a")
        return subprocess.check_output(f"{folder}/a", text=True).splitlines()


def struct_layouts(root):
    """Lines of "STRUCT SIZE" and "STRUCT.FIELD OFFSET SIZE"."""
    rows = {}
    for name, body in STRUCT.findall(compile_c(root, "", "-E", "-P")):
        rows[name] = [f"sizeof({name})"]
        for field in fields_of(body):
            rows[f"{name}.{field}"] = [
                f"offsetof({name}, {field})",
                f"sizeof(({name} *)0)->{field}",
            ]
    return measure(root, rows)


def constants(root):
    """Lines of "NAME VALUE", for enumerators and macros."""
    text = compile_c(root, "", "-E", "-P", "-dD")
    names = {name for name in re.findall(r"\bDS4P_\w+", text) if "_VERSION_" not in name}
    return measure(root, {name: [name] for name in sorted(names)})


def prototypes(root):
    """Declarations that the headers must still agree with."""
    text = " ".join(STRUCT.sub("", compile_c(root, "", "-E", "-P")).split())
    statements = (each.strip() for each in text.replace("_Bool", "bool").split(";"))
    return [f"{each};" for each in statements if re.search(r"ds4p_\w+\)?\(", each)]


def declared_name(prototype):
    return re.search(r"(ds4p_\w+)\)?\(", prototype)[1]


def read_layouts(lines):
    """For each struct, its size and each field's offset and size."""
    structs = {}
    for label, *numbers in map(str.split, lines):
        name, _, field = label.partition(".")
        if field:
            structs[name][1][field] = tuple(map(int, numbers))
        else:
            structs[name] = (int(numbers[0]), {})
    return structs
