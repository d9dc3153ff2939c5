"""Times ds4-pager and llama.cpp on one file, with one prompt and as many experts in VRAM.

Every expert fits in RAM, which llama.cpp's quickest settings need. Both decode greedily, so both
follow the planted routing."""

import random
import re
import string
from dataclasses import dataclass
from pathlib import Path

from compare_llama_cpp import DECODE_TIME, GREEDY, fill_in, settings_in
from run_cases import PLAIN

from reporting import Json, StepFailed, size_text
from reporting.block import Block
from reporting.engine import Engine
from reporting.llama import Llama
from reporting.models import CONTEXT, Model, cut_to_fit, fit_card, written
from reporting.runner import Finished
from reporting.speed import add_fallbacks, check_text

PREFILL_TIME = re.compile(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens")
PROBE = "tiny-deepseek4"
RAM_SHARE = 0.8  # of what is available, for experts


@dataclass(frozen=True)
class Contest:
    path: Path
    prompt_tokens: int
    tokens: int

    def options(self) -> list[object]:
        """The planted vocabulary has a token for each letter, and merges none."""
        prompt = "".join(random.Random(1).choices(string.ascii_letters, k=self.prompt_tokens))
        return ["-p", prompt, "-n", self.tokens, "-c", CONTEXT]


def speeds_text(rates: list[float], done: Finished) -> str:
    peak = f"; peak VRAM {size_text(done.peak_vram)}" if done.peak_vram else ""
    return f"decode {rates[0]:.1f}, prefill {rates[1]:.1f} tokens/s{peak}"


def time_ours(block: Block, engine: Engine, contest: Contest, slots: int) -> Json:
    options = ["--raw", *contest.options(), *PLAIN.split(), "--vram-slots", slots]
    done, stats = engine.load("run", contest.path, *options, watch_vram=True)
    check_text(done.checked(), contest.tokens)
    rates = [stats[phase]["tokens_per_s"] for phase in ("decode", "prefill")]
    block.add("ds4-pager", speeds_text(rates, done))
    add_fallbacks(block, stats)
    return stats


def time_theirs(llama: Llama, contest: Contest, options: list[str]) -> str:
    arguments = ["-m", contest.path, *contest.options(), *GREEDY.split(), *options]
    done = llama("completion", *arguments, watch_vram=True)
    check_text(done.checked(), contest.tokens)
    decode, prefill = DECODE_TIME.search(done.log), PREFILL_TIME.search(done.log)
    if not decode or not prefill:
        raise StepFailed("it printed no timings")
    if int(prefill[2]) != contest.prompt_tokens:
        raise StepFailed(f"it read the prompt as {prefill[2]} tokens, not {contest.prompt_tokens}")
    rates = [1000 * int(timing[2]) / float(timing[1]) for timing in (decode, prefill)]
    return speeds_text(rates, done)


def time_settings(block: Block, llama: Llama, contest: Contest, stats: Json) -> None:
    settings = settings_in(llama.usage)
    if not settings:
        raise StepFailed("this llama.cpp is too old to have --n-cpu-moe")
    threads = ["-t", str(stats["settings"]["threads"])] if "threads" in stats["settings"] else []
    for setting in settings if llama.device else settings[:1]:
        options = fill_in(setting, stats) + threads
        with block.step("llama.cpp", f"Timing llama.cpp with {' '.join(options)}"):
            try:
                block.add("llama.cpp", time_theirs(llama, contest, options))
            except StepFailed as failure:
                block.fail("llama.cpp", str(failure))
            block.add("", f"with {' '.join(options)}")


def runs_deepseek4(block: Block, llama: Llama) -> bool:
    """A tiny file tells, before tens of gigabytes are written in vain."""
    with written(llama.runner, Model.whole(PROBE)) as path:
        on_cpu = ["--device", "none", "-c", 256]
        done = llama("completion", "-m", path, "-p", "Go", "-n", 2, *GREEDY.split(), *on_cpu)
    if done.status != 0:
        block.add("", f"It cannot run V4, so another shape stands in ({done.why()})")
    return done.status == 0


def expert_room(engine: Engine, plan: Json, found: Json) -> float:
    """The other weights count too, since an APU keeps them in the same RAM."""
    if "--ram" in engine.options or not found:
        return float(plan["ram_budget"])
    return float(RAM_SHARE * (found["system"]["available_ram_bytes"] - plan["weight_bytes"]))


def compare_speeds(
    block: Block,
    engine: Engine,
    llama: Llama,
    shapes: tuple[str, str],
    room: int,
    found: Json,
    lengths: tuple[int, int],
) -> None:
    """`shapes` are V4's and its stand-in; `lengths` are the prompt's and the reply's."""
    shape = shapes[0] if runs_deepseek4(block, llama) else shapes[1]
    fitted, planned = fit_card(engine, Model.whole(shape))
    model = cut_to_fit(fitted, room, expert_room(engine, planned["plan"], found))
    # llama.cpp places whole layers. A cut model gets the share that the whole would have had.
    share = planned["plan"]["vram_slots"] / (fitted.layers * model.shape.experts)
    layers = max(int(share * model.layers), 1)
    block.add("Model", model.label())
    block.add(
        "",
        f"Both have room on the device for the experts of {layers} of its {model.layers} layers, "
        f"and in RAM for all. One run each: a prompt of {lengths[0]} tokens, then {lengths[1]} "
        "more.",
    )
    # Should ds4-pager fail, llama.cpp still gets what it would have had.
    stats = {
        "model": {"layers": model.layers, "expert_bytes": model.expert_bytes},
        "plan": {"vram_slot_bytes": model.expert_bytes * layers // model.layers},
        "settings": {},
    }
    with written(engine.runner, model) as path:
        contest = Contest(path, *lengths)
        with block.step("ds4-pager", "Timing ds4-pager on it"):
            stats = time_ours(block, engine, contest, layers * model.shape.experts)
        time_settings(block, llama, contest, stats)
