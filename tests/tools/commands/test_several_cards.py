"""How the commands take, and show, more than one card."""

import json

import pytest
from support.processes import only_error

TWO = ("--device", "cpu,cpu", "--vram-slots", "8,6", "--ram-slots", 6)
DESCRIBED = ("--system-memory", "64G", "--ram-slots", 6, "--cpu-experts", "off")


def rows_with(text, *words):
    assert max(map(len, text.splitlines())) <= 80
    return [line.split() for line in text.splitlines() if all(word in line for word in words)]


@pytest.mark.sanitize
def test_stats_show_each_card(program, small_model, tmp_path):
    run = program.evaluate(small_model, [1, 2], *TWO, "--cpu-experts", "off", generate=20)
    page = program("stats", tmp_path / "stats.json").stdout
    metrics = program("stats", tmp_path / "stats.json", "--prometheus").stdout
    for number, card in enumerate(run.stats["cards"], 1):
        hits = card["decode"]["hits"]
        (row,) = [line.split() for line in page.splitlines() if line.startswith(f" card {number}")]
        assert row[4:7] == [str(card["slots"]), str(card["used_slots"]), str(hits)]
        assert rows_with(page, f"To card {number}")
        assert f'card_hits_total{{card="{number}",device="cpu"}} {hits}\n' in metrics


def test_the_plan_is_the_one_that_run_follows(program, small_model):
    options = ("--device", "cpu,cpu", "--vram", "5M,800K", "--ram", "2M", "-c", 256)
    planned = json.loads(program("plan", "-m", small_model, "--json", *options).stdout)
    ran = program.evaluate(small_model, [1], *options).stats
    assert planned["plan"] == ran["plan"]
    (helper,) = planned["plan"]["helpers"]
    assert (helper["vram_slots"], helper["vram_slot_bytes"]) == (
        ran["cards"][1]["slots"],
        ran["cards"][1]["bytes"],
    )
    assert 600 << 10 < helper["vram_bytes"] <= helper["vram_budget"] == 800 << 10
    assert planned["helper_ceiling_sources"] == [{"copy_bytes_per_s": "measured"}]


@pytest.mark.sanitize
def test_a_second_card_can_be_described(program, small_model):
    def plan(memory, slots, *options):
        arguments = ("--gpu-memory", memory, "--vram-slots", slots, *DESCRIBED, *options)
        return program("plan", "-m", small_model, *arguments).stdout

    def decode(*arguments):
        return json.loads(plan(*arguments, "--json"))["estimate"]["decode"]

    one, two = decode("24G", 8), decode("24G,16G", "8,8")
    assert two["disk_read_share"] < one["disk_read_share"]
    assert two["vram_hit_share"] == pytest.approx(decode("24G", 16)["vram_hit_share"])
    narrow = decode("24G,16G", "8,8", "--pcie-bandwidth", "26,3")
    assert narrow["token_s"]["ram"] > two["token_s"]["ram"]
    assert decode("24G,16G", 24) == decode("24G", 24)
    page = plan("24G,16G", "8,6")
    assert rows_with(page, "Card 2", "16.0 GiB") and rows_with(page, "6 of 24 experts")


def test_plan_leaves_out_no_card_that_was_named(program, small_model):
    arguments = ("plan", "-m", small_model, "--device", "cpu,cpu")
    beyond = json.loads(program(*arguments, "--vram", "900T", "--json").stdout)
    assert len(beyond["plan"]["helpers"]) == 1
    assert "a size for each" in only_error(program(*arguments, "--gpu-memory", "24G", status=2))


@pytest.mark.sanitize
def test_simulate_takes_cards_with_slashes(program, tmp_path):
    trace = tmp_path / "toy.trace"
    trace.write_text("# moe-trace v1 model=toy layers=1 experts=9 topk=1\n" + "0\n1\n2\n3\n" * 5)
    arguments = ("simulate", trace, "--vram-slots", "2,2/2", "--policy", "lru")
    one, two = map(json.loads, program(*arguments, "--json").stdout.splitlines())
    assert (one["decode"]["vram_hits"], two["decode"]["vram_hits"]) == (0, 16)
    assert two["cards"] == [{"slots": 2, "decode": {"hits": 8, "misses": 2}}] * 2
    assert rows_with(program(*arguments).stdout, "card 2")[0] == ["2", "card", "2", "40.0%", "0.1"]
    assert "not '2/2'" in program(*arguments, "--ram-slots", "2/2", status=2).stderr


def test_bench_sweeps_commas_and_joins_slashes(program, small_model):
    def bench(*options):
        done = program("bench", "-m", small_model, "-p", 0, "-n", 6, "-r", 2, "--json", *options)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    reports, _ = bench("--device", "cpu/cpu", "--vram-slots", "8/6,8/4")
    assert [[card["slots"] for card in report["cards"]] for report in reports] == [[8, 6], [8, 4]]
    for report in reports:
        hits = sum(card["decode"]["hits"] for card in report["cards"])
        assert hits == report["decode"]["vram_hits"]
    reports, notes = bench("--device", "cpu,cpu")
    assert [len(report["cards"]) for report in reports] == [1, 1] and "slashes" in notes


def test_doctor_tries_each_card(program, small_model):
    arguments = ("doctor", "--device", "cpu,cpu", "-m", small_model)
    (helper,) = json.loads(program(*arguments, "--json").stdout)["helpers"]
    assert helper["kernels"][0]["cases"] > 0 and helper["ceilings"]["copy_bytes_per_s"] > 0
    assert "\nHelper     cpu\n" in program(*arguments).stdout


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--device", "cpu", "--vram", "22G,15G"), 2, "--vram has 2 values, but there is 1 device"),
        (("--device", "cpu,cpu", "--vram", "1G,"), 2, "--vram takes a size"),
        (("--device", "cpu,auto"), 2, "Name each"),
        (("--device", "cpu,"), 2, 'unknown device ""'),
        (("--device", ",".join(["cpu"] * 9)), 2, "at most 8 devices"),
        (("--vram-slots", ",".join(["8"] * 9)), 2, "up to 8 cards"),
        (("--device", "cpu,hip:99"), 1, "choose another --device"),
        (("--device", "cpu,cpu", "--vram", "1G,1K"), 1, "cpu, a helper, has a budget of"),
        (("--device", "cpu,cpu", "--vram-slots", "8,1"), 1, "at least 4"),
    ],
)
def test_mistakes_are_explained(program, small_model, options, status, words):
    assert words in only_error(program.run(small_model, "--tokens", 1, *options, status=status))
