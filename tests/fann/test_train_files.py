"""Reading FANN's data files."""

import pytest

import briskfit as bf
from briskfit import fann


@pytest.mark.parametrize(
    "content",
    [
        b"2 2 1\n0.5 -1\n1\n1e-3 1700000001\n0\n",
        b"\n 2\t2 1 0.5 -1 1\r\n\r\n.001\n1700000001 0",
        "2 2 1\n0.5 -1\n1\n0.001 1700000001\n0\n".encode("utf-16"),
        "2 2 1\n0.5 -1\n1\n0.001 1700000001\n0\n".encode("utf-8-sig"),
    ],
)
def test_any_whitespace(tmp_path, content):
    (tmp_path / "data.train").write_bytes(content)
    x, y = fann.read_train(tmp_path / "data.train")
    assert (x.tolist(), y.tolist()) == ([[0.5, -1], [0.001, 1700000001]], [[1], [0]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "three positive integers"),
        (b"0 2 1", "three positive integers"),
        (b"1.5 1 1 0 0 0", "three positive integers"),
        (b"2 1 1\n0 0\n1", "4 numbers, but holds 3"),
        (b"1 1 1\n0 0\n1 1", "2 numbers, but holds 4"),
        (b"2000000000 2000000000 1\n0", "but holds 1"),
        (b"1 1 1\n0\n0,5", "line 3: expected a finite number, got '0,5'"),
        (b"1 1 1\ninf 0", "line 2: .* 'inf'"),
        (b"\x89PNG\x80\xff", "line 1"),
    ],
)
def test_damaged_files(tmp_path, content, message):
    (tmp_path / "data.train").write_bytes(content)
    with pytest.raises(ValueError, match=f"data.train.*{message}") as caught:
        fann.read_train(tmp_path / "data.train")
    assert isinstance(caught.value, bf.BriskfitError)
