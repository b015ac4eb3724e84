from hypothesis import given
from hypothesis import strategies as st

from relay.sandbox.process import LineSplitter, Output


@given(st.lists(st.binary(max_size=20).map(lambda chunk: chunk.replace(b"\0", b"\n"))))
def test_lines_do_not_depend_on_how_bytes_arrive(chunks):
    whole = b"".join(chunks)
    expected = [line[:8] for line in whole.removesuffix(b"\n").split(b"\n")] if whole else []
    assert list(LineSplitter(8).lines(iter(chunks))) == expected


def test_long_output_keeps_its_ends_and_no_half_of_a_line():
    output = Output(limit=100)
    for number in range(1000):
        output.add(b"line %04d\n" % number)
    kept = [
        "line 0000",
        "line 0001",
        "[9910 bytes left out]",
        *(f"line 0{n}" for n in range(993, 1000)),
    ]
    assert output.text().splitlines() == kept
