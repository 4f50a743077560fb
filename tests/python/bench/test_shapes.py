import numpy as np
import pytest

from foveal.bench import _suites
from foveal.bench._shape_files import read_shapes
from foveal.bench._shapes import AttentionShape, MatmulShape

PLAIN = "name,heads,q_len,head_dim,causal,softcap\ncafé,8,4096,128,1,30.5\nb,2,77,64,0,0\n"
EXPECTED = [
    AttentionShape(name="café", heads=8, q_len=4096, head_dim=128, causal=True, softcap=30.5),
    AttentionShape(name="b", heads=2, q_len=77, head_dim=64),
]
SAVED = {
    "plain": PLAIN.encode(),
    "byte-order mark": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "empty rows": (",,,,,\n" + PLAIN + ",,,,,\n\n").encode(),
    "letter case": PLAIN.replace("head_dim,causal", " head_dim ,CAUSAL").encode(),
    "words": PLAIN.replace(",1,", ",TRUE,").replace(",0,0", ",false,").encode(),
    "empty columns": "".join(f",{line},,\n" for line in PLAIN.splitlines()).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheets_csv_gives_the_same_shapes(form):
    assert read_shapes(SAVED[form], "s.csv") == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a header"),
        ("Our shapes\n" + PLAIN, "line 1: this row names no column"),
        (PLAIN.replace(",", ";"), "semicolons or tabs"),
        (PLAIN.replace("4096", '"4,096"'), "line 2: q_len is '4,096'; expected a whole number"),
        ("m,n,k\n", "no shapes"),
        ("heads,q_len\n1,2", "line 1: the header has no column head_dim"),
        (PLAIN.replace("causal", "casual"), "'casual' is unknown; expected causal"),
        (PLAIN.replace("softcap", "Heads"), "two columns heads"),
        (PLAIN.replace("77", "many"), "line 3: q_len is 'many'; expected a whole number"),
        (PLAIN.replace("77", "7.5"), "line 3: q_len is '7.5'"),
        (PLAIN.replace("77", "1.000"), "line 3: q_len is '1.000'"),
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_as_the_cause(encoding):
    with pytest.raises(ValueError, match="not UTF-8"):
        read_shapes(PLAIN.encode(encoding), "s.csv")


def test_the_columns_say_which_operation():
    shapes = read_shapes(b"M,N,K,Dtype\n1,2,3,Float16", "s.csv")
    assert shapes == [MatmulShape(m=1, n=2, k=3, dtype="f16")]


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


def test_a_shared_prefix_is_read_once():
    sizes = {"batch": 3, "heads": 1, "q_len": 1, "kv_len": 5, "head_dim": 8, "page_size": 4}
    plain, shared = AttentionShape(**sizes), AttentionShape(**sizes, shared_prefix=16)
    assert shared.bytes - plain.bytes == 16 * 2 * 8 * 2
    assert shared.flops - plain.flops == 3 * 16 * 4 * 8
