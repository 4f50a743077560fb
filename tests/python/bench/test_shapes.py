import numpy as np
import pytest

from foveal.bench import _results, _suites
from foveal.bench._results import Result, Timing
from foveal.bench._shapes import AttentionShape, MatmulShape
from foveal.bench._spreadsheet import read_shapes

PLAIN = "name,heads,q_len,head_dim,causal,softcap\ncafé,8,4096,128,1,30.5\nb,2,77,64,0,0\n"
EXPECTED = [
    AttentionShape(name="café", heads=8, q_len=4096, head_dim=128, causal=True, softcap=30.5),
    AttentionShape(name="b", heads=2, q_len=77, head_dim=64),
]
SEMICOLONS = PLAIN.replace(",", ";").replace("30.5", "30,5")
SAVED = {
    "plain": PLAIN.encode(),
    "byte-order mark": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "windows code page": SEMICOLONS.encode("cp1252"),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "title rows": ("sep=;\nOur shapes, by model;;;;;\n;;;;;\n" + SEMICOLONS + ";;;;;\n\n").encode(),
    "letter case": PLAIN.replace("q_len,head_dim,causal", "Q Len, headDim ,CAUSAL").encode(),
    "words": PLAIN.replace(",1,", ",TRUE,").replace(",0,0", ",no,").encode(),
    "thousands": PLAIN.replace("4096", '"4,096"').replace("77", "77.00").encode(),
    "german thousands": SEMICOLONS.replace("4096", "4.096").encode(),
    "empty columns": "".join(f",{line},,\n" for line in PLAIN.splitlines()).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheets_csv_gives_the_same_shapes(form):
    assert read_shapes(SAVED[form], "s.csv", pytest.fail) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("PK\x03\x04", "workbook"),
        ("m,n,k\n", "no shapes"),
        ("heads,q_len\n1,2", "line 1: the header has no column head_dim"),
        (PLAIN.replace("causal", "casual"), "'casual' is unknown; did you mean causal"),
        (PLAIN.replace("softcap", "Heads"), "two columns heads"),
        (PLAIN.replace("77", "many"), "line 3: q_len is 'many'; expected a whole number"),
        (PLAIN.replace("77", "7.5"), "line 3: q_len is '7.5'"),
        (PLAIN.replace("77", "1.000"), "line 3: q_len is '1.000'; expected 1 or 1000"),
        (PLAIN.replace("77", "-1"), "line 3: q_len is -1"),
        (PLAIN.replace("77", ""), "line 3: q_len is empty"),
        (PLAIN.replace("4096", "4,096"), "line 2: there are 7 cells"),
        (PLAIN[:-5], "line 3: there are 4 cells"),
        ("heads,kv_heads,q_len,head_dim\n8,3,1,1", "kv_heads is 3; expected a divisor"),
    ],
)
def test_a_bad_csv_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=f"^s.csv: .*{cause}"):
        read_shapes(text.encode(), "s.csv")


def test_the_columns_say_which_operation_and_others_are_reported():
    warnings = []
    shapes = read_shapes(b"M;N;K;Dtype;Owner\n1;2;3;Float16;me", "s.csv", warnings.append)
    assert shapes == [MatmulShape(m=1, n=2, k=3, dtype="f16")]
    assert warnings == ["s.csv: the column 'Owner' is not used"]


@pytest.mark.parametrize(("q_len", "kv_len"), [(7, 7), (3, 11), (11, 3)])
@pytest.mark.parametrize(("causal", "window"), [(False, 0), (True, 0), (True, 4), (False, 2)])
def test_only_admitted_pairs_count(q_len, kv_len, causal, window):
    behind = np.arange(q_len)[:, None] + kv_len - q_len - np.arange(kv_len)
    seen = ((behind >= 0) | (not causal)) & ((abs(behind) < window) | (window == 0))
    shape = AttentionShape(
        batch=2, heads=3, q_len=q_len, kv_len=kv_len, head_dim=5, causal=causal, window=window
    )
    assert shape.flops == 4 * 2 * 3 * 5 * seen.sum()
    assert shape.bytes == 2 * 2 * 3 * 5 * 2 * (q_len + seen.any(0).sum())


def test_random_suites_follow_their_seed():
    assert len(_suites.suite("random")) + len(_suites.suite("random-matmul")) == 40
    assert _suites.suite("random", 1) == _suites.suite("random", 1) != _suites.suite("random", 2)


def test_recorded_peers_follow_cudnn_and_never_replace_a_live_one():
    first, second = _suites.suite("full")[2:4]
    results = [
        Result(first, ours=Timing(1000, 0), peers={"cudnn": Timing(2 * 1146.1, 0)}),
        Result(second, ours=Timing(2000, 0), peers={"cudnn": Timing(2 * 627.9, 0)}),
        Result(AttentionShape(suite="full", name=first.name, heads=1, q_len=1, head_dim=1)),
    ]
    _results.add_recorded_peers(results)
    assert results[0].peers["flash3"] == Timing(pytest.approx(2 * 1035.4))
    assert not results[0].peers["cudnn"].recorded
    assert not results[2].peers

    (summary,) = _results.summarise(results)
    assert summary.speedup == pytest.approx((2.0708 * 0.5624) ** 0.5)
    assert (summary.worst, summary.worst_shape) == (pytest.approx(0.5624), second.name)
