import json

import pytest

ADDER = ".i 2\n.o 2\n.ilb a b\n.ob sum carry\n01 10\n10 10\n11 01\n"


@pytest.fixture
def adder(tmp_path):
    (tmp_path / "adder.pla").write_text(ADDER)
    return tmp_path / "adder.pla"


def test_each_output_is_printed_with_its_name(cli, adder):
    lines = cli("boolean", adder, "--activities", "--distance", 3).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "2 inputs: a b",
        "output C1 C2 total C3 unknown rows",
        "sum 1 0 1 0 0",
        "carry 0.5 0.5 1 0 0",
        "",
        "activity a b",
        "sum 1 1",
        "carry 0.5 0.5",
    ]


def test_json_is_one_list_with_null_for_nan(cli, backend, tmp_path):
    (tmp_path / "t.txt").write_text("0,0,0\n1,1,1\n")
    options = ["--format", "csv", "--outputs", 1, "--json", "--backend", backend]
    result = cli("boolean", tmp_path / "t.txt", *options)
    read = {"name": None, "inputs": 2, "input_names": None, "unknown_rows": 2, "left_out": []}
    assert json.loads(result.stdout) == [read | {"c1": None, "c2": 1.0, "total": None}]
    assert result.stderr == ""


def test_the_report_shows_what_was_left_out_and_what_was_taken_on_trust(cli, tmp_path):
    (tmp_path / "t.csv").write_text("row,a,b,f\n3,1,1,1\n2,1,0,x\n")
    lines = cli("boolean", tmp_path / "t.csv", "--outputs", 1, "--unknown", 0).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "2 inputs: a b",
        "column 'row' left out as labels or remarks",
        "On your word, missing rows and blank outputs are 0",
        "output C1 C2 total unknown rows",
        "f 0.5 1 1.5 1",
    ]


def test_outputs_may_be_named_one_at_a_time(cli, tmp_path):
    (tmp_path / "t.csv").write_text("a,p,q\n0,0,1\n1,1,1\n")
    result = cli("boolean", tmp_path / "t.csv", "--outputs", "p", "--outputs", "q", "--json")
    assert [(r["name"], r["c1"]) for r in json.loads(result.stdout)] == [("p", 1), ("q", 0)]


def test_a_name_cannot_steer_the_terminal(cli, adder):
    adder.write_text(ADDER.replace("sum", "\x1b[2Jsum"))
    assert r"\x1b[2Jsum" in cli("boolean", adder).stdout


@pytest.mark.parametrize(("text", "cause"), [(ADDER + "1 01\n", "line 8"), (None, "No such file")])
def test_a_failure_is_one_line_and_no_result(cli, adder, text, cause):
    adder.write_text(text) if text else adder.unlink()
    result = cli("boolean", adder, "--json")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def report(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_gene_network_has_a_line_for_each_node_and_a_mean(cli, tmp_path):
    (path := tmp_path / "n.bnet").write_text("a, a ^ b ^ u\nb, a & !b\nc, 1\n")
    assert report(cli("boolean", path, "--activities")) == [
        "3 nodes",
        "inputs with no rule, which are not counted as nodes: u",
        "Every figure is exact",
        "node in-degree bias average sensitivity C1 C2 total",
        "a 3 0.5 3 1 0 1",
        "b 2 0.25 1 0.5 0.5 1",
        "c 0 1 0 0 0 0",
        "Mean sensitivity 1.33333: a network is ordered below 1, and chaotic above",
        "",
        "node activities",
        "a a 1, b 1, u 1",
        "b a 0.5, b 0.5",
        "c",
    ]
    node = json.loads(cli("boolean", path, "--json").stdout)[1]
    assert (node["bias"], node["exact"], node["network_sensitivity"]) == (0.25, True, 4 / 3)


def test_the_report_says_what_was_sampled(cli, tmp_path):
    parity = " ^ ".join(f"x{i}" for i in range(40))
    (path := tmp_path / "n.bnet").write_text(f"wide, {parity}\nnarrow, x0")
    lines = report(cli("boolean", path, "--samples", 1000, "--seed", 2))
    assert "1 of 2 sampled, on 1,000 random rows with seed 2: ± is a standard error" in lines
    assert " 1 ± 0.0014 0 ± " in lines[4]
    assert lines[5] == "narrow 1 0.5 1 1 0 1"
    wide, narrow = json.loads(cli("boolean", path, "--json", "--activities").stdout)
    assert (wide["exact"], narrow["exact"], narrow["activity_errors"]) == (False, True, [0])
    assert wide["bias"] == pytest.approx(0.5, abs=0.02)
    assert (wide["bias_error"], narrow["bias_error"]) == pytest.approx((0.005, 0), abs=1e-5)
    assert " ± 0.016 40 ± 0.057 " in lines[4]
    assert "'wide' depends on 40 inputs" in cli("boolean", path, "--exact").stderr
    assert "2 of 2 sampled" in cli("boolean", path, "--sampled").stdout


def test_csv_has_a_row_for_each_output_and_replaces_only_its_own_kind(cli, adder, tmp_path):
    adder.write_text(ADDER.replace("sum", "=sum"))
    for _ in range(2):
        assert cli("boolean", adder, "--activities", "--csv", tmp_path / "r.csv").exit_code == 0
    assert (tmp_path / "r.csv").read_text().splitlines() == [
        "name,inputs,c1,c2,total,unknown_rows,input_names,activity_0,activity_1",
        "'=sum,2,1.0,0.0,1.0,0,a b,1.0,1.0",
        "carry,2,0.5,0.5,1.0,0,a b,0.5,0.5",
    ]
    (tmp_path / "mine.csv").write_text("a,f\n0,1\n1,0\n")
    assert "not an earlier result" in cli("boolean", adder, "--csv", tmp_path / "mine.csv").stderr
