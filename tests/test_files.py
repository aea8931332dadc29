import csv

import pytest

from pylann.files import atomic_write, write_csv
from pylann.wording import printable


def test_a_failed_write_leaves_the_earlier_file_and_no_draft(tmp_path):
    target = tmp_path / "kept"
    target.write_text("earlier")
    with pytest.raises(ZeroDivisionError), atomic_write(target) as file:
        file.write(b"later %d" % (1 // 0))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_link_and_its_files_permissions_survive(tmp_path):
    target, link = tmp_path / "private", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"later")
    assert (link.is_symlink(), target.read_text()) == (True, "later")
    assert target.stat().st_mode & 0o777 == 0o600


def test_an_error_names_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/out"):
        write_csv(tmp_path / "missing" / "out", [], [])


def test_formulas_stay_text_in_a_csv_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", ["=name", "x"], [["@SUM(1)", -1.5], [" +1", 'a,"b"\n']])
    with open(tmp_path / "t.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=name", "x"], ["'@SUM(1)", "-1.5"], ["' +1", 'a,"b"\n']]


def test_control_characters_do_not_reach_the_terminal():
    assert printable("é\x1b[2J\n[red]") == "é\\x1b[2J\\n[red]"
