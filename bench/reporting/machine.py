"""`doctor`'s findings, as rows. Only the keys named here reach the block."""

from pathlib import Path

from reporting import Json, StepFailed, size_text
from reporting.block import Block
from reporting.runner import Runner

KERNARG = "HIP_FORCE_DEV_KERNARG"
MOST_FAILURES_SHOWN = 4
RATES = {"copies": "copy", "RAM": "ram", "CPU experts": "cpu_expert", "disk": "read"}


def first_tier(device: str) -> str:
    return "working memory" if device == "cpu" else "VRAM"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def ceilings_text(ceilings: Json, device: str) -> str:
    links = {first_tier(device): "vram"} | RATES
    rates = {name: ceilings.get(f"{key}_bytes_per_s") for name, key in links.items()}
    return ", ".join(f"{name} {rate / 1e9:.1f}" for name, rate in rates.items() if rate) + " GB/s"


def link_text(link: Json) -> str:
    return f"{link['gt_per_s']:g} GT/s x{link['lanes']}"


def add_system(block: Block, found: Json) -> None:
    system = found["system"]
    block.add("System", f"{system['distribution']}, Linux {system['kernel']}")
    quota = f", limited to {system['cpu_quota']}" if system["cpu_quota"] else ""
    cores = counted(system["cores"], "core")
    block.add("CPU", f"{system['cpu']} ({system['instruction_set']}), {cores}{quota}")
    memlock = "unlimited" if system["memlock_bytes"] is None else size_text(system["memlock_bytes"])
    available, total = size_text(system["available_ram_bytes"]), size_text(system["ram_bytes"])
    block.add("RAM", f"{available} available of {total}; memlock {memlock}")
    for name, value in found["environment"].items():
        if name != "DS4P_LIVE_DIR":  # which is the runner's
            block.add("Variable", f"{name}={'<path>' if '/' in value else value}")


def add_cards(block: Block, found: Json) -> None:
    for card in found["cards"]:
        driver = " ".join(filter(None, (card["driver"] or {}).values())) or "none"
        text = f"{card['vendor']} {card['product']}, driver {driver}"
        if pcie := card["pcie"]:
            text += f"; PCIe {link_text(pcie['slot'])} in this slot, of {link_text(pcie['card'])}"
        block.add("Card", text)
    for gpu in found["gpus"]:
        kind = gpu["architecture"] + (", integrated" if gpu["integrated"] else "")
        memory = f"{size_text(gpu['free_bytes'])} free of {size_text(gpu['total_bytes'])}"
        state = "cannot be used" if gpu["refusal"] else memory
        block.add(gpu["id"], f"{gpu['name']} ({kind}), {gpu['runtime']}, {state}")


def add_kernarg(block: Block, kernarg: Json) -> None:
    for value, side in enumerate((kernarg["off"], kernarg["on"])):
        if side["launch_s"]:
            block.add("Launch", f"{side['launch_s'] * 1e6:.2f} us with {KERNARG}={value}")
        else:
            block.fail("Launch", f"with {KERNARG}={value}, {side['failure']}")
    better = f"the value {kernarg['better']}" if kernarg["better"] else "HIP's default"
    used = "the user's own value" if kernarg["set_by_user"] else better
    block.add("", f"Every run below has {used}.")


def add_trial(block: Block, found: Json) -> None:
    chosen = found["chosen"]
    block.add("Chosen", "cpu, so NO FIGURE BELOW IS A GPU'S" if chosen == "cpu" else chosen)
    for run in found["kernels"]:
        right = run["cases"] - len(run["failures"])
        block.add("Kernels", f"{run['device']}, {run['variant']}: {right} of {run['cases']} right")
        for failure in run["failures"][:MOST_FAILURES_SHOWN]:
            block.add("", f"wrong: {failure['name']}: {failure['flaw']}")
    if ceilings := found.get("ceilings"):
        launch, trip = (ceilings.get(key, 0) * 1e6 for key in ("launch_s", "round_trip_s"))
        times = f"least launch {launch:.1f} us, round trip {trip:.1f} us"
        block.add("Ceilings", f"{ceilings_text(ceilings, chosen)}; {times}")


def add_findings(block: Block, found: Json) -> None:
    add_system(block, found)
    add_cards(block, found)
    if "kernarg" in found:
        add_kernarg(block, found["kernarg"])
    if "chosen" in found:
        add_trial(block, found)
    for advice in found["advice"]:
        if advice["level"] == "problem":
            block.fail("Doctor", advice["text"])
        else:
            block.add("Advice", advice["text"])


def run_doctor(block: Block, runner: Runner, program: Path, device: str) -> Json:
    """If it dies, it is asked again with less and less to do with the card."""
    command = [program, "doctor", "--json", "--device"]
    try:
        return runner([*command, device]).json()
    except StepFailed as failure:
        block.fail("Doctor", str(failure))
    try:
        found = runner([*command, "cpu"]).json()
    except StepFailed as failure:
        block.fail("Doctor", f"when only listing the cards, {failure}")
        found = runner([*command, "cpu"], {"DS4P_MODULE_PATH": str(runner.folder)}).json()
        found["advice"] = []  # which would blame the missing module
        del found["environment"]["DS4P_MODULE_PATH"]
    found.pop("chosen", None)
    return found


def lacks_gpu(found: Json, device: str) -> bool:
    """A card that only made `doctor` crash is still worth a try."""
    usable = [gpu["id"] for gpu in found.get("gpus", []) if not gpu["refusal"]]
    return device != "cpu" and not any(
        device in ("auto", id_, id_.partition(":")[0]) for id_ in usable
    )


def examine_machine(block: Block, runner: Runner, program: Path, device: str) -> Json:
    """Returns the findings, which are empty if there are none."""
    found: Json = {}
    with block.step("Doctor", "Checking the machine and every kernel"):
        found = run_doctor(block, runner, program, device)
        kernarg = found.get("kernarg", {})
        if kernarg.get("better") and not kernarg["set_by_user"]:
            runner.environment[KERNARG] = kernarg["better"]
        add_findings(block, found)
    return found
