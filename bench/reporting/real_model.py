"""Whether real weights give right answers, and the perplexity that llama.cpp finds."""

import re
from pathlib import Path

from reporting import Json, StepFailed, size_text
from reporting.block import Block
from reporting.engine import Engine
from reporting.llama import Llama
from reporting.runner import Finished
from reporting.speed import add_fallbacks

QUESTIONS = {
    "What is the capital of France?": r"Paris",
    "What is 12 times 12?": r"144",
    "Which planet is the largest in the solar system?": r"Jupiter",
    "Who wrote Romeo and Juliet?": r"Shakespeare",
}
# The first that a model accepts, with the tokens that a reply may then need.
WAYS_TO_ASK = [(["--think", "off"], 48), ([], 512)]
RAW_TOKENS = 24
SHOWN_CHARACTERS = 70

PLAIN_SENTENCE = re.compile(r"[A-Z][A-Za-z,;:'-]*(?: [A-Za-z,;:'-]+){3,}\.(?= )")
# Beyond 2,048 tokens V4's indexer chooses among the keys, and only a chunk's second half is scored.
CHUNKS_OF_DEEPSEEK4, CHUNKS = (4096, 1), (512, 4)
# The engines round activations differently.
MOST_DIFFERENCE = 0.02
MANUAL = Path(__file__).resolve().parents[2] / "docs"


def describe(block: Block, engine: Engine, model: Path) -> Json:
    """Its name and its file's are the user's own business."""
    found: Json = engine("plan", "-m", model, *engine.options, "--json").checked().json()["model"]
    block.scrub.add_name(found["name"] if found["name"] != found["architecture"] else "")
    block.add(
        "Model",
        f"THE USER'S: {found['architecture']}, {found['layers']} layers of {found['experts']} "
        f"experts, {size_text(found['file_bytes'])}",
    )
    return found


def prompt_options(engine: Engine, model: Path, question: str) -> list[object]:
    for options, tokens in WAYS_TO_ASK:
        if engine("tokenize", "-m", model, "--chat", "-p", question, *options).status == 0:
            return ["-p", f"{question} Answer briefly.", *options, "-n", tokens]
    return ["--raw", "-p", f"Question: {question}\nAnswer:", "-n", RAW_TOKENS]


def ask(block: Block, engine: Engine, model: Path, question: str) -> None:
    options = [*prompt_options(engine, model, question), "--temp", 0, "--hot-list", "off"]
    done, stats = engine.load("run", model, *options, "--draft", "off")
    # Scrubbed first, or the cut could leave a part of something that no longer looks private.
    answer = block.scrub(" ".join(done.checked().output.split()))
    shown = answer if len(answer) <= SHOWN_CHARACTERS else answer[:SHOWN_CHARACTERS] + "..."
    add_fallbacks(block, stats)
    if not re.search(rf"\b{QUESTIONS[question]}\b", done.output, re.IGNORECASE):
        raise StepFailed(f'wrong: {question} "{shown}"')
    block.add("Question", f'right: {question} "{shown}"')


def plain_text() -> str:
    """Tokenizers differ on digits and runs of white space. One token more would shift the chunks,
    and the engines would score different words."""
    pages = " ".join(page.read_text("utf-8") for page in sorted(MANUAL.glob("*.md")))
    sentences = " ".join(PLAIN_SENTENCE.findall(" ".join(pages.replace("`", "").split())))
    return f"{sentences} {sentences}"  # llama.cpp wants two chunks, even to score one


def estimate_of(done: Finished, chunks: int) -> float:
    """llama.cpp may exit before its final line is logged. The last running estimate is the same."""
    forms = rf"(?:Final estimate: PPL = |\[{chunks}\] ?)(\d+\.\d+)"
    estimate = re.search(forms, done.checked().output + done.log)
    if not estimate:
        raise StepFailed(f"it printed no estimate; {done.why()}")
    return float(estimate[1])


def compare_perplexity(
    block: Block, engine: Engine, llama: Llama | None, model: Path, chunks: tuple[int, int]
) -> None:
    text = engine.runner.folder / "text.txt"
    text.write_text(plain_text())
    options = ["-f", text, "-c", chunks[0], "--chunks", chunks[1]]
    block.add("Perplexity", f"over {chunks[1]} x {chunks[0]} tokens of ds4-pager's manual")
    ours = None
    with block.step("ds4-pager", "Measuring its perplexity"):
        done = engine.load("perplexity", model, *options, "--hot-list", "off")[0]
        ours = estimate_of(done, chunks[1])
        block.add("ds4-pager", f"{ours:.4f}")
    if not llama:
        return
    with block.step("llama.cpp", "Measuring its perplexity with llama.cpp"):
        placement = ["--cpu-moe", "-b", 512]
        theirs = estimate_of(llama("perplexity", "-m", model, *options, *placement), chunks[1])
        block.add("llama.cpp", f"{theirs:.4f}")
        if ours is not None:
            verdict = f"ds4-pager's is {ours / theirs - 1:+.2%} from it"
            if abs(ours / theirs - 1) <= MOST_DIFFERENCE:
                block.add("", f"They agree: {verdict}, within {MOST_DIFFERENCE:.0%}.")
            else:
                block.fail("", f"{verdict}, more than {MOST_DIFFERENCE:.0%}.")


def try_real_model(block: Block, engine: Engine, llama: Llama | None, model: Path) -> None:
    block.new_section()
    with block.step("Model", "Opening your model"):
        found = describe(block, engine, model)
        for question in QUESTIONS:
            with block.step("Question", f"Asking: {question}"):
                ask(block, engine, model, question)
        chunks = CHUNKS_OF_DEEPSEEK4 if found["architecture"] == "deepseek4" else CHUNKS
        compare_perplexity(block, engine, llama, model, chunks)
