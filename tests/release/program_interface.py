"""What the program offers: flags, routes and JSON keys. All of it is found by running it."""

import json
import re

from support.program import BUILD
from support.serving import serving

SHIM = BUILD / "tests" / "gpu_shim"
PAGED = ("--vram-slots", 8, "--ram-slots", 8, "-c", 64, "--hot-list", "off")
# What lies within these depends on the machine, or on what limited the speed.
VARYING = {"advice", "cards", "nodes", "gpus", "environment", "verdict"}

MESSAGES = [{"role": "user", "content": "Hi"}]
REQUESTS = {
    "/health": None,
    "/stats": None,
    "/v1/models": None,
    "/v1/models/small": None,
    "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 2, "temperature": 0},
    "/v1/completions": {"prompt": "Hi", "max_tokens": 2, "temperature": 0},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 2, "temperature": 0},
    "/v1/responses/input_tokens": {"input": "Hi"},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 2, "temperature": 0},
    "/v1/messages/count_tokens": {"messages": MESSAGES},
}


def flags(program):
    """Lines of "COMMAND FLAG"."""
    commands = re.findall(r"^  (\w+)  ", program("help").stdout, re.MULTILINE)
    return [
        f"{command} {flag}"
        for command in commands
        for spellings in re.findall(
            r"^  (-[\w-]+(?:, -[\w-]+)*)", program("help", command).stdout, re.M
        )
        for flag in spellings.split(", ")
    ]


def key_paths(value, path):
    """The path of every key in the value."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in VARYING:
                yield from key_paths(item, f"{path}.{key}")


def keys_of(outputs):
    return sorted({line for name, value in outputs.items() for line in key_paths(value, name)})


def command_keys(program, model):
    stats, trace = program.folder / "stats.json", program.folder / "run.trace"
    on_cpu = ("-m", model, "--device", "cpu", *PAGED)
    program(
        "run",
        *on_cpu,
        "--tokens",
        "1,2",
        "-n",
        8,
        "--ignore-eos",
        "--stats-json",
        stats,
        "--trace-out",
        trace,
    )
    commands = {
        "stats": (stats,),
        "plan": on_cpu,
        "doctor": ("--device", "cpu"),
        "bench": (*on_cpu, "-p", 0, "-n", 4, "-r", 2),
        "simulate": (trace,),
    }
    printed = {name: program(name, *rest, "--json").stdout for name, rest in commands.items()}
    first = json.JSONDecoder().raw_decode
    return keys_of({name: first(text)[0] for name, text in printed.items()})


def card_keys(program, model):
    """Those of a run on two cards."""
    stats = program.folder / "stats.json"
    env = {"DS4P_MODULE_PATH": str(SHIM), "DS4P_KERNEL_CHECK": "off"}
    env["DS4P_SHIM_SCRIPT"] = "gfx1100 gfx1100"
    options = ("--device", "hip:0,hip:1", "--vram-slots", "8,8", *PAGED[2:], "--stats-json", stats)
    program("run", "-m", model, "--tokens", 1, "-n", 3, "--ignore-eos", *options, env=env)
    return keys_of({"stats": json.loads(stats.read_text())})


def route_keys(program, model):
    with serving(program.folder, model, "--device", "cpu", "-a", "small", *PAGED) as server:
        assert "<html" in server.ask("/")
        keys = keys_of({route: server.ask(route, body) for route, body in REQUESTS.items()})
        metrics = re.findall(r"^# TYPE (\S+ \S+)", server.ask("/metrics"), re.MULTILINE)
    return [*keys, *(f"/metrics {each}" for each in sorted(metrics))]
