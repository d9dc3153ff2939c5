"""Times ds4-pager on a generated model, as run_cases.py does."""

from pathlib import Path

from run_cases import PLAIN, SHORT_PROMPT, is_planted_text, prompt_ids

from reporting import Json, StepFailed, size_text
from reporting.block import Block
from reporting.engine import Engine
from reporting.machine import ceilings_text, counted, first_tier
from reporting.models import CONTEXT, Model, fit_card, fold_to_fit, written
from reporting.runner import Finished

CAUSES = {"device": "device", "copies": "copies", "cpu_experts": "CPU experts", "disk": "disk"}
CAUSES |= {"other": "the rest"}


def check_text(done: Finished, tokens: int) -> None:
    """Wrong text means wrong arithmetic, whose speed is of no interest."""
    if not is_planted_text(done.output, tokens):
        words = done.output.split()
        right = next((i for i, word in enumerate(words) if word != f"t{i}"), len(words))
        raise StepFailed(
            f"wrong text after {right} right tokens: {' '.join(words[right : right + 5])[:60]!r}"
        )


def add_fallbacks(block: Block, stats: Json) -> None:
    for fallback in stats["fallbacks"]:
        block.add_once("Fallback", fallback)


def add_setting(block: Block, stats: Json, model: Model) -> None:
    plan, settings, device = stats["plan"], stats["settings"], stats["device"]["id"]
    experts = model.layers * model.shape.experts
    block.add(
        "Plan",
        f"{device}: {size_text(plan['vram_bytes'])} of {first_tier(device)}, with "
        f"{plan['vram_slots'] / experts:.0%} of the experts; {size_text(plan['ram_slot_bytes'])} "
        f"of {'pinned' if settings['pinned'] else 'unpinned'} RAM, with "
        f"{plan['ram_slots'] / experts:.0%}; {counted(settings['threads'], 'thread')}; "
        f"{'direct' if settings['direct_io'] else 'buffered'} reads by {settings['io']}",
    )
    block.add("Ceilings", ceilings_text(stats["ceilings"], device))
    add_fallbacks(block, stats)
    if model.fold < model.layers and not settings["direct_io"]:
        block.add("", "A folded file fits the page cache, so this disk looks TOO QUICK.")


def add_decode(block: Block, decode: Json, device: str) -> None:
    tokens, latency = decode["tokens"], decode["latency_s"]
    block.add(
        "Decode",
        f"{decode['tokens_per_s']:.1f} tokens/s over {tokens} tokens; median "
        f"{latency['p50'] * 1e3:.1f} ms, 99th centile {latency['p99'] * 1e3:.1f} ms",
    )
    tiers = {"vram_hits": first_tier(device), "ram_hits": "RAM", "disk_reads": "disk"}
    shares = (f"{name} {decode[key] / decode['uses']:.1%}" for key, name in tiers.items())
    block.add("", "uses from " + ", ".join(shares))
    times = (f"{name} {decode['time_s'][key] / tokens * 1e3:.1f}" for key, name in CAUSES.items())
    block.add("", "ms a token: " + ", ".join(times))


def time_decode(block: Block, engine: Engine, model: Model, path: Path, tokens: int) -> None:
    options = ["--tokens", prompt_ids(SHORT_PROMPT), "-n", tokens, "-c", CONTEXT, *PLAIN.split()]
    done, stats = engine.load("run", path, *options)
    if done.status == 0:
        check_text(done, tokens)
    elif done.status is None:  # a slow machine's figures are as good as any
        check_text(done, len(done.output.split()))
    if done.status in (0, None) and stats.get("decode", {}).get("tokens"):
        add_setting(block, stats, model)
        add_decode(block, stats["decode"], stats["device"]["id"])
    done.checked()


def time_prefill(block: Block, engine: Engine, model: Model, path: Path, tokens: int) -> None:
    prompt = engine.runner.folder / "prompt.txt"
    prompt.write_text(prompt_ids(tokens, model.shape.vocabulary))
    options = ["--tokens", f"@{prompt}", "-n", 2, "-c", CONTEXT, *PLAIN.split()]
    done, stats = engine.load("run", path, *options)
    check_text(done.checked(), 2)
    rate = stats["prefill"]["tokens_per_s"]
    block.add("Prefill", f"{rate:.1f} tokens/s for a prompt of {tokens} ids that route uniformly")
    add_fallbacks(block, stats)


def time_generated(
    block: Block, engine: Engine, shape: str, room: int, tokens: int, prompt_tokens: int
) -> None:
    block.new_section()
    with block.step("Model", "Making a model that fits this card and disk"):
        fitted = fit_card(engine, Model.whole(shape))[0]
        model = fold_to_fit(fitted, room)
        block.add("Model", model.label())
        with written(engine.runner, model) as path:
            with block.step("Decode", f"Loading it, and decoding {tokens} tokens"):
                time_decode(block, engine, model, path, tokens)
            with block.step("Prefill", f"Loading it, and reading a prompt of {prompt_tokens}"):
                time_prefill(block, engine, model, path, prompt_tokens)
