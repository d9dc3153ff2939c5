"""The check of reach can fail."""

from reach import read_records, shortfalls

NAME = "void (anonymous namespace)::sum_kernel<true>(batch)"


def judge(folder, *records):
    for number, lines in enumerate(records):
        (folder / str(number)).write_text("".join(f"{line}\n" for line in lines))
    return shortfalls(read_records(folder))


def test_runs_add_up(tmp_path):
    runs = ([f"1\t{NAME}\t{marks}"] for marks in ("1111100000", "-", "0000111110"))
    assert judge(tmp_path, *runs) == []


def test_too_few_instructions(tmp_path):
    assert "  2 of 10: sum_kernel<true>" in judge(tmp_path, [f"1\t{NAME}\t0111111110"])


def test_a_namesake_in_another_file_must_be_launched_too(tmp_path):
    lines = [f"1\t{NAME}\t11", f"2\t{NAME}\t-"]
    assert judge(tmp_path, lines) == ["never launched: sum_kernel<true>"]


def test_no_records_is_a_failure(tmp_path):
    assert judge(tmp_path)
