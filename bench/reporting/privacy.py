"""Takes what could identify a person or a machine out of text that is meant for the public.

Other programs' messages may hold anything, so this errs toward hiding: first whatever is known to
be private, then whatever has the form of a path, an address or an identifier."""

import os
import pwd
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Names that countless machines share. Hiding them would only garble the text.
COMMON_NAMES = {"root", "user", "localhost", "localdomain", "local", "linux", "pc", "desktop"}
COMMON_NAMES |= {"ubuntu", "debian", "fedora", "archlinux", "nixos", "radeon", "amd"}
SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
SHORTEST_SECRET = 6
SHORTEST_WITHIN_WORDS = 5  # a shorter name is hidden only where it stands alone

ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
QUOTED_PATH = re.compile(r"""(?<!\w)(['"])[~.]*/.*?\1""")  # which may have spaces
PATH = re.compile(r"(?<!\w)(~\w*|\.{1,2})?/\S+")  # every path that a program is given is absolute
PUBLIC_PATH = re.compile(r"/dev/(kfd|dxg|nvidiactl|dri(/renderD\d+)?)\W*")
SOURCE_FILE = re.compile(r"[\w-]+\.(c|cpp|cu|cuh|h|hip):\d+\W*|lib[\w+-]+\.so[.\d]*\W*")
FORMS = [
    (r"[\w.+-]+\.gguf\b", "<file>"),
    (r"[\w.+-]+@[\w.-]+", "<address>"),
    (r"(?<![\w.])\d{1,3}(\.\d{1,3}){3}(?![\w-]|\.\d)", "<address>"),
    (r"\b([0-9a-f]{1,4}(::?|-)){4,}[0-9a-f]{1,4}\b|\b[0-9a-f:]+::[0-9a-f:]*\d\w*", "<address>"),
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
    (r"\b(hf_|sk-|gh[pousr]_|github_pat_|glpat-)[\w-]{8,}", "<secret>"),
    (r"\b(bearer|serial(?:[ _-]?(?:number|no))?)\b[\s:=#]+\S+", r"\1 <id>"),
    (r"(token|key|secret|password)=\S+", r"\1=<secret>"),
    (r"(?<![a-z0-9])(?=[a-z]*\d)[a-z0-9]{12,}", "<id>"),
]


def personal_names() -> set[str]:
    names = {os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER", "HOSTNAME")}
    names |= {socket.gethostname(), os.path.basename(os.path.expanduser("~"))}
    with suppress(KeyError):
        account = pwd.getpwuid(os.getuid())
        names |= {account.pw_name, account.pw_gecos.split(",")[0]}
    parts = {part for name in names for part in re.split(r"[\s.]+", name) if len(part) > 2}
    return {name for name in names | parts if name and name.lower() not in COMMON_NAMES}


def secrets() -> set[str]:
    return {
        value
        for name, value in os.environ.items()
        if SECRET_VARIABLE.search(name) and len(value) >= SHORTEST_SECRET
    }


def hide_path(match: re.Match[str]) -> str:
    """Keeps the name of a library, or a source file and its line, which locate a fault."""
    word = match[0]
    if PUBLIC_PATH.fullmatch(word):
        return word
    name = word.rpartition("/")[2]
    if SOURCE_FILE.fullmatch(name):
        return f"<path>/{name}"
    return "<path>" + word[len(word.rstrip(".,:;)")) :]


class Scrubber:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.known = {secret: "<secret>" for secret in secrets()}
        self.names = personal_names()
        for path in [*paths, Path(os.path.expanduser("~")), Path.cwd()]:
            self.add_path(path)

    def add_path(self, path: Path) -> None:
        """Spaces in a path would leave its middle to look like words."""
        for spelling in (path, path.absolute(), path.resolve()):
            self.known |= {str(p): "/" for p in (spelling, *spelling.parents) if " " in p.name}
        # A message may name a model without its folder, or another of its shards.
        if path.suffix == ".gguf" and " " in path.stem:
            self.known[re.sub(r"-\d+-of-\d+$", "", path.stem)] = "model"

    def add_name(self, name: str) -> None:
        if name:
            self.names.add(name)

    def __call__(self, text: str) -> str:
        text = ESCAPE.sub("", text)
        for known in sorted(self.known, key=len, reverse=True):
            text = text.replace(known, self.known[known])
        text = "".join(c if c.isprintable() else " " for c in text).replace("```", "'''")
        text = QUOTED_PATH.sub("<path>", text)
        text = PATH.sub(hide_path, text)
        for form, replacement in FORMS:
            text = re.sub(form, replacement, text, flags=re.IGNORECASE)
        for name in sorted(self.names, key=len, reverse=True):
            form = re.escape(name)
            if len(name) < SHORTEST_WITHIN_WORDS:
                form = f"(?<![a-z]){form}(?![a-z])"
            text = re.sub(form, "<name>", text, flags=re.IGNORECASE)
        return text
