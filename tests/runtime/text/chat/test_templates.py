"""Which format a file gets, how another is chosen, and when the user is warned."""

import hashlib

import pytest
from support.gguf_files import read_gguf, write_gguf
from support.talking_models import GREETING, write_qwen3
from support.text_models import ask, published_template
from tool_formats import FAMILIES, HARMONY, WITH_TEMPLATE, Family

HIGH, MAX = 3, 4
COMPARED = {name: FAMILIES[name] for name in WITH_TEMPLATE} | {
    "harmony": HARMONY,
    "smollm2": Family("llama", [], lambda: published_template("smollm2"), None),
    "mixtral": Family("llama", [], lambda: published_template("mistral"), None),
}


def render(program, model, *options, **keywords):
    return program("tokenize", "-m", model, "--render", "-p", "Hi", *options, **keywords)


@pytest.mark.parametrize("name", COMPARED)
def test_only_a_template_that_was_compared_goes_without_a_warning(tmp_path, program, name):
    family = COMPARED[name]
    assert render(program, family.write(tmp_path, family.template() + "\n")).stderr == ""
    changed = family.template() + "{# tuned #}"
    warning = render(program, family.write(tmp_path, changed)).stderr
    assert hashlib.sha256(changed.encode()).hexdigest()[:12] in warning
    assert f"format {name} stands in" in warning and "--chat-template" in warning


def test_a_run_warns_once_and_only_if_it_uses_the_format(tmp_path, program):
    model = write_qwen3(tmp_path / "model.gguf", GREETING)
    for options, count in ((), 1), (("--raw",), 0), (("--chat-template", "qwen3"), 0):
        assert program.run(model, "-p", "Hi", *options).stderr.count("stands in") == count


def test_an_option_chooses_the_format(tmp_path, program):
    model = FAMILIES["chatml"].write(tmp_path, "{{ 'Nothing that we know' }}")
    qwen = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    for name, text in ("chatml", qwen), ("qwen3.6", qwen + "<think>\n"), ("mistral-v1", "[/INST]"):
        done = render(program, model, "--chat-format", name)
        assert done.stdout.endswith(text) and done.stderr == ""
    complaint = render(program, model, "--chat-template", "vicuna", status=2).stderr
    assert all(name in complaint for name in ("vicuna", "deepseek4-0731", *COMPARED))

    file = tmp_path / "chat.jinja"
    assert str(file) in render(program, model, "--chat-template-file", file, status=1).stderr
    file.write_text(published_template("qwen3_6"), encoding="utf-8-sig", newline="\r\n")
    done = render(program, model, "--chat-template-file", file)
    assert (done.stdout, done.stderr) == (qwen + "<think>\n", "")
    file.write_text(published_template("qwen3_8_v2"))
    done = render(program, model, "--chat-template-file", file)
    assert "xhigh" in done.stdout and done.stderr == ""
    file.write_text(published_template("qwen3_6") + "{# tuned #}")
    assert "qwen3.6 stands in" in render(program, model, "--chat-template-file", file).stderr
    file.write_text(published_template("gemma3"))
    complaint = render(program, model, "--chat-template-file", file, status=1).stderr
    assert str(file) in complaint and "matches no built-in chat format" in complaint


@pytest.mark.parametrize(
    ("file", "keys", "is_later"),
    [
        ("v4.gguf", {}, False),
        ("a0731b.gguf", {"general.name": "DeepSeek V4 Flash"}, False),
        ("DeepSeek-V4-Flash-chat-v2-imatrix-0731.gguf", {}, True),
        ("v4.gguf", {"general.name": "DeepSeek-V4-Flash-0731"}, True),
        ("v4.gguf", {"general.version": "0731"}, True),
        ("v4.gguf", {"general.base_model.0.version": "0731"}, True),
        ("v4.gguf", {"tokenizer.chat_template": "Reasoning Effort: Beyond maximum"}, True),
    ],
)
def test_each_release_of_v4_has_its_words_for_effort(tmp_path, file, keys, is_later):
    metadata, _ = read_gguf(FAMILIES["deepseek4"].write(tmp_path))
    model = tmp_path / file
    model.symlink_to(write_gguf(tmp_path / "blob", metadata | keys, {}))
    chats = [{"messages": [{"content": "Hi"}], "effort": effort} for effort in (0, HIGH, MAX)]
    plain, *others = (reply["text"] for reply in ask(model, chats))
    added = [(text.count("Beyond"), len(text.encode()) - len(plain.encode())) for text in others]
    assert added == ([(0, 476), (1, 528)] if is_later else [(0, 0), (0, 476)])
