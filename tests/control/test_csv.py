"""CSV files as programs and people write them: each reads correctly, or raises with its line and the fix."""

import csv
import gzip
import random

import numpy as np
import pyarrow.csv
import pytest
from table_reading import read_columns

from netbuilder.control import TableReader
from netbuilder.data.tables.csv import blocks
from netbuilder.errors import NetBuilderError

EXPECTED = {"id": [1, 2, 3], "name": ["Zoë".encode(), b"a, b", b"c"], "score": [1.5, -2.25, 1000.0]}
CLEAN = 'id,name,score\n1,Zoë,1.5\n2,"a, b",-2.25\n3,c,1000.0\n'
DECIMAL_COMMAS = "id;name;score\n1;Zoë;1,5\n2;a, b;-2,25\n3;c;1000,0\n"
SEMICOLONS = "id;name;score\n1;Zoë;1.5\n2;a, b;-2.25\n3;c;1000.0\n"
LONG_ROW_COUNT = 300  # more than the layout's sample, and than a block under `small_blocks`


@pytest.fixture
def read_csv(tmp_path_factory):
    def read_content(content, **options):
        path = tmp_path_factory.mktemp("id=5") / "scores [1]*.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_columns(TableReader(path, batch_size=64, **options))

    return read_content


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", 97)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN.rstrip(), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("\n1", "\r\n1").replace("\n3", "\r3"), {}),
        (CLEAN.replace("\n2", "\n\n,,\n \t\n2") + ",,\n\n", {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", ",\n", 1), {}),
        (CLEAN.replace("5\n", "5,\n"), {}),
        (CLEAN.replace(",", ", ").replace(",  ", ", ").replace("Zoë", "Zoë "), {}),
        (CLEAN.replace("ë", "e\u0308"), {}),
        (CLEAN.replace("\n3", "\n# checked\n3"), {}),
        ("# Exported: today\n# Source: a, b, c\n" + CLEAN, {}),
        ("Scores of the week\n\n" + CLEAN, {}),
        ("Scores,,\n,,\n" + CLEAN, {}),
        ("Author,Ann\nDay,Monday\n\n" + CLEAN, {}),
        ("sep=;\n" + SEMICOLONS, {}),
        (f"```csv\n{CLEAN}```\n", {}),
        (SEMICOLONS, {}),
        (SEMICOLONS.replace(";", "\t"), {}),
        (SEMICOLONS.replace(";", "|"), {}),
        (SEMICOLONS.replace(";", "::"), {"delimiter": "::"}),
        (DECIMAL_COMMAS, {}),
        (DECIMAL_COMMAS, {"decimal": ","}),
        (DECIMAL_COMMAS.replace("1000", "1.000"), {"thousands": "."}),
        (CLEAN.replace('"', "'"), {"quotechar": "'"}),
        ("Scores,of,today\n" + CLEAN, {"skiprows": 1}),
        ("Scores,of,today\n" + CLEAN, {"header": 1}),
        (CLEAN, {"header": 0}),
        (CLEAN.partition("\n")[2], {"names": list(EXPECTED)}),
        (CLEAN.upper().partition("\n")[0] + CLEAN[13:], {"names": list(EXPECTED)}),
        (CLEAN + "Total,,999.25\n\nSource: none\n", {"skipfooter": 2}),
        (CLEAN, {"dtype": {"id": "BIGINT", "name": str, "score": np.float32}, "decimal": "."}),
    ],
)
def test_layout_variant_reads_like_clean_file(read_csv, text, options):
    assert read_csv(text, **options) == EXPECTED


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_encoding_option_decodes_file(read_csv, encoding):
    assert read_csv(CLEAN.encode(encoding), encoding=encoding) == EXPECTED


def test_arrow_parses_only_memory_that_it_owns(read_csv, monkeypatch):
    """Otherwise a thread of Arrow can release a Python object during interpreter shutdown, which aborts."""
    open_csv = pyarrow.csv.open_csv
    buffers = []

    def record_input(source, *arguments):
        buffers.append(source.read_buffer())
        source.seek(0)
        return open_csv(source, *arguments)

    monkeypatch.setattr(pyarrow.csv, "open_csv", record_input)
    row_count = 10_000
    assert read_csv("value\n" + "123456789\n" * row_count) == {"value": [123456789] * row_count}
    input_bytes = sum(buffer.size for buffer in buffers)
    assert input_bytes >= 10 * row_count
    assert pyarrow.total_allocated_bytes() >= input_bytes  # `buffers` keeps them in Arrow's memory pool


def test_compressed_file(tmp_path):
    path = tmp_path / "scores.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert read_columns(TableReader(path)) == EXPECTED


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "+2", "-3"], [1, 2, -3]),
        (["1", "1.5", "2E+02", "inf"], [1, 1.5, 200, np.inf]),
        (["1", "", "NA", "#N/A", "#DIV/0!", "nan"], [1, None, None, None, None, None]),
        (["1,234.5", "12,34,567", "7"], [1234.5, 1234567, 7]),
        (["1.234,5", "7"], [1234.5, 7]),
        (["1\u00a0234,5", "7"], [1234.5, 7]),
        (["1'234", "7"], [1234, 7]),
        (["(1.5)", "2.5-", "\u22123.5", "\uff14\uff0e\uff15", "-1e-2"], [-1.5, -2.5, -3.5, 4.5, -0.01]),
        (["$1.5", "-$2", "$-3", "0"], [1.5, -2, -3, 0]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["186 cm", "170"], [186, 170]),
        ([str(2**64 - 1), str(2**64 - 2)], [2**64 - 1, 2**64 - 2]),
        ([str(2**70), "1"], [str(2**70).encode(), b"1"]),
        ([str(2**63), "-1"], [str(2**63).encode(), b"-1"]),
        ([str(2**60 + 1), ""], [str(2**60 + 1).encode(), b""]),
        (["75001", "01234"], [b"75001", b"01234"]),
        (["0x1F", "12"], [b"0x1F", b"12"]),
        (["192.168.100.101", "192.168.100.102"], [b"192.168.100.101", b"192.168.100.102"]),
        (["15.03.2024", "16.03.2024"], [b"15.03.2024", b"16.03.2024"]),
        (["TRUE", "false"], [True, False]),
        (["yes", "No"], [True, False]),
        (["true", ""], [1.0, None]),
        (["F", "F"], [b"F", b"F"]),
        (["NA", "DE", ""], [b"NA", b"DE", b""]),
        (["item #1", "#2", "'tis", "owls'", '5" disk'], [b"item #1", b"#2", b"'tis", b"owls'", b'5" disk']),
        (['" a "', '"two\r\nlines"', '"say ""hi"""'], [b" a ", b"two\r\nlines", b'say "hi"']),
    ],
)
def test_column_values(read_csv, values, expected):
    actual = read_csv("height_cm;n\n" + "".join(f"{value};1\n" for value in values))["height_cm"]
    assert actual == expected
    assert isinstance(actual[0], bool) == isinstance(expected[0], bool)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "1.5", 1.5),
        ("", "1.5", 1.5),
        ("NA", "2", 2),
        ("1", "", None),
        ("1", "1,5", 1.5),
        ("1", str(2**64 - 1), 2**64 - 1),
        ("1", "007", b"007"),
        ("", "text", b"text"),
        ("true", "unknown", b"unknown"),
        ("x", '"y; ""q""\nz"', b'y; "q"\nz'),
    ],
)
def test_last_row_is_read_like_first(read_csv, small_blocks, early, late, expected):
    values = read_csv("v;n\n" + f"{early};1\n" * LONG_ROW_COUNT + f"{late};1\n")["v"]
    assert len(values) == LONG_ROW_COUNT + 1
    assert values[-1] == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1,2\n0.5,1.5,2.5\n", {}, {"0": [0.5], "1": [1.5], "2": [2.5]}),
        (",0,1\n0,5,6\n", {}, {"column0": [0], "0": [5], "1": [6]}),
        ("city,2019,2020\nOslo,5,6\n", {}, {"city": [b"Oslo"], "2019": [5], "2020": [6]}),
        ("0,1\n2,3\n", {"header": True}, {"0": [2], "1": [3]}),
        ("5.1,a\n4.9,b\n", {}, {"column0": [5.1, 4.9], "column1": [b"a", b"b"]}),
        ("2024-01-01,a\n2024-01-02,b\n", {}, {"column0": [b"2024-01-01", b"2024-01-02"], "column1": [b"a", b"b"]}),
        ("#id,n\n#N/A,1\n2,3\n", {}, {"#id": [None, 2], "n": [1, 3]}),
        ("a,a,a_1\n1,2,3\n", {}, {"a": [1], "a_2": [2], "a_1": [3]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ('v\n""\n1.5\n\n2.5\n', {}, {"v": [None, 1.5, 2.5]}),
        ("name\n\nAnn\nBob\n", {}, {"name": [b"Ann", b"Bob"]}),
        ("tags\na|b\nc|d\ne|f\n", {}, {"tags": [b"a|b", b"c|d", b"e|f"]}),
        ("price\n1,5\n2,5\n", {"decimal": ","}, {"price": [1.5, 2.5]}),
        ("1,5\n2,5\n", {"decimal": ","}, {"column0": [1.5, 2.5]}),
        ("1,5;2,5\n", {}, {"column0": [1.5], "column1": [2.5]}),
        ("a;b\n1.234;2,5\n", {}, {"a": [1234], "b": [2.5]}),
        ("a;b\n1.234;2,5\n", {"columns": ["a"]}, {"a": [1234]}),
        ('a,b\n"1,234",2.5\n', {}, {"a": [1234], "b": [2.5]}),
        ("a,b\n-999,?\n2,x\n", {"na_values": [-999, "?"]}, {"a": [None, 2], "b": [b"", b"x"]}),
        ("a,b\n?,?\n2,x\n", {"na_values": "?"}, {"a": [None, 2], "b": [b"", b"x"]}),
        ("a,b\n01,1.0\n", {"dtype": {"a": "int32", "b": "uint8"}}, {"a": [1], "b": [1]}),
        ("a,b\n01,true\n", {"columns": {"v": ["a", "b"]}}, {"v": [[1, 1]]}),
        ("a,b\n1.50,x\n", {"dtype": "VARCHAR"}, {"a": [b"1.50"], "b": [b"x"]}),
        ("a,n\n e\u0308 , 1\n", {"normalize_text": False}, {"a": [" e\u0308 ".encode()], "n": [1]}),
        ('a,n\n"x \\"y\\"",1\n', {"escapechar": "\\"}, {"a": [b'x "y"'], "n": [1]}),
        ('a\tn\n"x" y\t1\n', {"quotechar": ""}, {"a": [b'"x" y'], "n": [1]}),
        ("word,n\na,1\ntotal,2\n", {"skipfooter": 0}, {"word": [b"a", b"total"], "n": [1, 2]}),
    ],
)
def test_table_variant_reads_expected_columns(read_csv, text, options, expected):
    assert read_csv(text, **options) == expected


LONG = "name,age\n" + '"two\nlines",1\n' * LONG_ROW_COUNT
LAST_LINE = f"line {2 * LONG_ROW_COUNT + 2}: "


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (LONG + "Lee, Jr,5\n", {}, LAST_LINE + "'Lee, Jr,5' has 3 fields.*Quote"),
        (LONG + "Lee\n", {}, LAST_LINE + "'Lee' has 1 fields.*skipfooter"),
        (LONG + "#Lee\n", {}, LAST_LINE + "'#Lee' has 1 fields"),
        (LONG + "Lee,n.a.\n", {}, LAST_LINE + r"column 'age' holds 'n\.a\.'.*na_values='n\.a\.'"),
        (LONG + '"Lee,5\nKim,6\n', {}, LAST_LINE + "a quote.*Lee.*not closed"),
        (LONG + '"Lee" Jr,5\n', {}, LAST_LINE + "text follows the closing quote.*Lee"),
        (LONG + "Total,300\n", {}, LAST_LINE + "'Total,300'.*skipfooter=1"),
        (LONG + "Lee,1.5\n", {"dtype": {"age": "int32"}}, LAST_LINE + r".*'1\.5', which int32"),
        (LONG + "Lee,300\n", {"dtype": {"age": "uint8"}}, LAST_LINE + ".*'300', which uint8"),
        (LONG + "Lee,\n", {"dtype": {"age": "int64"}}, LAST_LINE + ".*'', which int64"),
        ((LONG + "Zoë,5\n").encode("cp1252"), {}, LAST_LINE + r".*Zo\\xeb.*encoding='cp1252'"),
        (CLEAN.encode("utf-16"), {}, "line 1.*encoding='utf-16'"),
        ("name\nAnn\nLee, Jr\nKim, Sr\nPo, Jr\n", {}, "line 3: 'Lee, Jr'"),
        ("price\n1,5\n2,5\n", {}, "line 2: '1,5'.*decimal=','"),
        ('a,b\n"1,234",2\n', {}, "line 2.*'1,234'.*decimal='.' or decimal=','"),
        ("a;b\n1,5;1\n2.5;1\n", {}, r"line 3.*'2\.5'"),
        ("a;b\n1,5;1\n", {"thousands": ","}, "line 2.*'1,5'"),
        ("a,b\n5%,1\n", {}, "line 2.*'5%'.*percentages"),
        ("a,b\n$5,1\n€6,1\n", {}, "line 3.*'€6'.*currency"),
        (f"a,b\n1.5,1\n{2**60 + 1},1\n", {}, f"line 3.*'{2**60 + 1}'.*round"),
        ("0,1\n2,3\n", {}, "line 1: '0,1'.*header=True or header=False"),
        ("x,y\nz,w\n", {"names": ["a", "b"]}, "line 1: 'x,y'.*header=True or header=False"),
        ("Values,\nname,team\nAnn,red\n", {}, "line 1: 'Values,'.*skiprows=1"),
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_ambiguous_or_malformed_file_is_rejected(read_csv, small_blocks, content, options, message):
    with pytest.raises(NetBuilderError, match=rf"scores .*\.csv.*{message}"):
        read_csv(content, **options)


def test_unclosed_quote_is_rejected_at_row_length_limit(read_csv, small_blocks, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_ROW_LENGTH", 200)
    with pytest.raises(NetBuilderError, match=r"line 3: a quote is not closed, or the row is longer"):
        read_csv('a,b\nx,1\n"y,2\n' + "z,3\n" * LONG_ROW_COUNT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimeter": ";"}, "Did you mean 'delimiter'"),
        ({"skiprows": -1}, "skiprows must be"),
        ({"decimal": ",", "thousands": ","}, "decimal must be"),
        ({"dtype": {"id": "complex"}}, "dtype 'complex'"),
        ({"dtype": {"scor": "float64"}}, "Did you mean 'score'"),
    ],
)
def test_invalid_option_is_rejected(read_csv, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_csv(CLEAN, **options)


@pytest.mark.parametrize("seed", range(20))
def test_random_table_survives_round_trip(tmp_path, small_blocks, seed):
    generator = random.Random(seed)
    alphabet = generator.sample(["a", "é", "1", " ", ",", ";", "\t", "|", '"', "'", "#", "\\", "\n", "\r", "\r\n"], 6)
    row_count = generator.randrange(1, 60)
    texts = ["".join(generator.choices(alphabet, k=generator.randrange(6))) for _ in range(row_count)]
    columns = {
        "text": ["x" + text + "x" for text in texts],
        "integer": [generator.randrange(-(2**63), 2**63) >> generator.randrange(64) for _ in range(row_count)],
        "float": [generator.gauss(0, 1) * 10 ** generator.randrange(-20, 9) for _ in range(row_count)],
    }
    columns = dict(generator.sample(list(columns.items()), 3))
    path = tmp_path / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        quoting = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
        writer = csv.writer(file, delimiter=generator.choice(",;\t|"), quoting=quoting)
        writer.writerows([columns, *zip(*columns.values(), strict=True)])
    columns["text"] = [text.encode() for text in columns["text"]]
    assert read_columns(TableReader(path, generator.randrange(1, 30))) == columns


@pytest.mark.parametrize("seed", range(4))
def test_arrow_and_tokenizer_agree_on_random_text(read_csv, monkeypatch, seed):
    def read_columns_or_error(text):
        try:
            return read_csv(text, header=True, dtype="str", decimal=".", delimiter=",")
        except NetBuilderError as error:
            return str(error).partition(".csv")[2].splitlines()[0]

    generator = random.Random(seed)
    fields = ["a", "a", "", " ", " b ", '"c,d"', '" e"', '"f""g"', '""', '"\n"', 'h"i', '"j', "# k", ' "l" ']
    for _ in range(15):
        rows = [generator.choices(fields, k=generator.choice([1, 2, 2, 2, 2, 2, 3])) for _ in range(2)]
        text = "x,y\n" + "".join(",".join(row) + generator.choice(["\n", "\r", "\r\n"]) for row in rows)
        actual = read_columns_or_error(text)
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "_parse_with_arrow", lambda *_: None)
            assert actual == read_columns_or_error(text), repr(text)
