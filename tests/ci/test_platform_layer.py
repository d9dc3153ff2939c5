"""Only platform/ knows which system it is built for."""

import re

from support.program import ROOT

LAYERS = ("base", "include", "kernels", "machine", "offload", "runtime", "tools")
OF_ONE_SYSTEM = re.compile(
    r"\b(_WIN(32|64)|WIN32|_MSC_VER|__MINGW\w+|__CYGWIN__|__linux(__)?|__unix(__)?|__GLIBC__)\b"
    r'|#\s*include\s*(<(windows|winsock2|ws2tcpip|io)\.h|<linux/|"platform/(linux|windows)/)'
)


def sources_that_know(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    sources = (path for path in paths if path.suffix in (".c", ".h", ".hip", ".cpp"))
    return [path for path in sources if OF_ONE_SYSTEM.search(path.read_text())]


def test_no_other_layer_has_a_conditional_or_a_header_of_one_system():
    assert sources_that_know(*LAYERS) == []
    assert sources_that_know("platform/windows")
