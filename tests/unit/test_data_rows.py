"""Training sets, as each trainer spells them and as people save them."""

import base64
import json
import math
import tracemalloc
from itertools import islice

import pytest

from lorascope.core.errors import ImageUrlError, UnreadableFileError
from lorascope.tasks.data import records
from lorascope.tasks.data.images import read_image
from lorascope.tasks.data.rows import every_row, read_rows
from lorascope.tasks.data.values import as_json
from tests.support.images import blotches, data_url, encoded

PNG, OTHER = encoded(blotches(1)), encoded(blotches(2))
BASE64 = base64.b64encode(PNG).decode()
ASKED, ANSWER = "Wie groß?", "7.50"
CLEAN = [("system", ["Be brief."]), ("user", [PNG, ASKED]), ("assistant", [ANSWER])]


def chat(*contents, roles=("system", "user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in zip(roles, contents, strict=True)]


def asking(content, **keys):
    return {"messages": chat("Be brief.", content, ANSWER), **keys}


def with_part(part, **keys):
    return asking([part, {"type": "text", "text": ASKED}], **keys)


TAGGED, SYSTEM, IMAGES = f"<image>{ASKED}", {"system": "Be brief."}, {"images": ["pics/a b.png"]}
SHAREGPT = chat(TAGGED, ANSWER, roles=("human", "gpt"), keys=("from", "value"))
ROW = asking(TAGGED, **IMAGES)
SPELLINGS = {
    "ms-swift": ROW,
    "ms-swift, no tag": asking(ASKED, images="pics/a b.png"),
    "ms-swift, base64": asking(TAGGED, images=[BASE64]),
    "ms-swift, inline": asking(f"<img>pics/a b.png</img>{ASKED}"),
    "ms-swift 2": {"query": TAGGED, "response": ANSWER, "history": [], **SYSTEM, **IMAGES},
    "ms-swift, pairs": {"conversation": [{"human": ASKED, "assistant": ANSWER}]} | SYSTEM | IMAGES,
    "ms-swift, sorted pairs": {"conversations": [{"bot": ANSWER, "user": ASKED}]} | SYSTEM | IMAGES,
    "ms-swift, one conversation": {"conversation": ROW["messages"], **IMAGES},
    "ms-swift, prompt": {"prompt": TAGGED, "output": ANSWER, **SYSTEM, **IMAGES},
    "sharegpt": {"conversations": SHAREGPT, "tools": "", **SYSTEM, **IMAGES},
    "llava": {"id": 3, "conversations": SHAREGPT, "image": "pics\\a b.png", **SYSTEM},
    "alpaca": {"instruction": TAGGED, "input": "", "output": ANSWER, **SYSTEM, **IMAGES},
    "trl": with_part({"type": "image", "text": None, "index": 0}, **IMAGES),
    "trl, completion": {"prompt": ROW["messages"][:2], "completion": ROW["messages"][2:], **IMAGES},
    "trl, strings": {"prompt": ASKED, "completion": ANSWER, **SYSTEM, **IMAGES},
    "trl, old columns": {"prompt": ASKED, "completion": ANSWER, "input": "a", **SYSTEM, **IMAGES},
    "trl, old question": {"prompt": ASKED, "completion": ANSWER, "query": "a", **SYSTEM, **IMAGES},
    "a data set's own answers": ROW | {"answers": [{"answer": "a", "answer_id": 1}]},
    "imagefolder": {"file_name": "pics/a b.png", "prompt": ASKED, "response": ANSWER, **SYSTEM},
    "alpaca, old columns": {"instruction": ASKED, "output": ANSWER, "prompt": "a"}
    | SYSTEM
    | IMAGES,
    "pandas": {"query": ASKED, "input": math.nan, "output": ANSWER, **SYSTEM, **IMAGES},
    "trl, in place": with_part({"type": "image", "image": "pics/a b.png"}),
    "datasets, path": asking(ASKED, image={"bytes": None, "path": "pics/a b.png"}),
    "datasets, bytes": asking(ASKED, image={"bytes": BASE64, "path": "gone.png"}),
    "openai": with_part({"type": "image_url", "image_url": {"url": data_url(PNG)}}),
    "other columns": ROW | {"input": {"source": 1}, "prompt": "unused", "videos": []},
    "capitals": {
        "Messages": chat(TAGGED, ANSWER, roles=("User", "ASSISTANT"), keys=("Role", "Content")),
        "System": "Be brief.",
        "Images": ["pics/a b.png"],
    },
}
LINE = json.dumps(ROW, ensure_ascii=False)
LIST = json.dumps([ROW, None, {}, ROW], indent=2, ensure_ascii=False)
SAVED = {
    "no last newline": f"{LINE}\n{LINE}".encode(),
    "empty rows": f"\n \n{LINE}\n\n\t\n{{}}\nnull\n{LINE}\n\n".encode(),
    "bom and crlf": f"{LINE}\r\n\r\n{LINE}\r\n".encode("utf-8-sig"),
    "joined files": f"{LINE}\n".encode("utf-8-sig") * 2,
    "cr": f"{LINE}\r{LINE}\r".encode(),
    "a number": f"{LINE}\n{LINE}".replace('"7.50"', "7.50").encode(),
    "a list": f"\n{LIST}\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "a list on one line": f"[{LINE},{LINE}]".encode(),
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "pics").mkdir()
    (tmp_path / "pics/a b.png").write_bytes(PNG)
    (tmp_path / "pics/other.png").write_bytes(OTHER)
    return tmp_path / "train.jsonl"


def read(file, content):
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return list(read_rows(file))


def turns_of(row):
    return [
        (message.role, [p if isinstance(p, str) else read_image(p.url) for p in message.parts])
        for message in row.messages
    ]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_format_gives_the_same_conversation(name, file):
    [row] = read(file, SPELLINGS[name])
    assert (turns_of(row), row.answers) == (CLEAN, (2,))


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(name, file):
    assert list(map(turns_of, read(file, SAVED[name]))) == [CLEAN, CLEAN]


def test_images_take_their_tags_in_order_across_turns(file):
    row = {"instruction": "And <image>?", "input": "Say.", "output": "<image>"}
    row |= {"history": [["What?", "Dots."]], "images": ["pics/other.png", "pics/a b.png"]}
    assert turns_of(read(file, row)[0]) == [
        ("user", [OTHER, "What?"]),
        ("assistant", ["Dots."]),
        ("user", ["And ", PNG, "?\nSay."]),
        ("assistant", ["<image>"]),
    ]


def test_a_tag_in_a_typed_part_is_text(file):
    [row] = read(file, asking([{"type": "text", "text": TAGGED}]))
    assert row.messages[1].parts == (TAGGED,)


@pytest.mark.parametrize("mark", [{"weight": 0}, {"loss": False}])
def test_an_answer_that_was_not_trained_on_is_left_out(mark, file):
    messages = chat("a", "b", "c", "d", roles=("user", "assistant") * 2)
    messages[1] |= mark
    assert read(file, {"messages": messages})[0].answers == (3,)


def test_the_answers_in_a_prompt_count_only_where_they_were_trained_on(file):
    turns = chat("a", "b", "c", "d", roles=("user", "assistant") * 2)
    assert read(file, {"prompt": turns[:3], "completion": turns[3:]})[0].answers == (3,)
    [row] = read(file, {"history": [["a", "b"]], "prompt": "c", "response": "d"})
    assert row.answers == (1, 3)


def test_a_path_may_start_at_the_working_directory(file, monkeypatch):
    monkeypatch.chdir(file.parent / "pics")
    for name in ("a b.png", (file.parent / "pics/a b.png").as_uri()):
        assert turns_of(read(file, asking(TAGGED, images=[name]))[0]) == CLEAN


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (LINE[:-9].encode(), "is not valid JSON, at column"),
        (b"[" * 100_000, "more than 100 levels deep"),
        (b"[" * 101 + b"]" * 101, "more than 100 levels deep"),
        (asking("\ud83d"), "half of a \\u escape pair"),
        ("words", "must be a JSON object, not 'words'"),
        ({"topic": "a"}, "only the keys ['topic']"),
        ({"messages": "[]"}, "Its messages, '[]', is not valid: Input should be a valid list"),
        ({"messages": ["a"]}, "Its messages[0], 'a', is not valid: it must be a JSON object"),
        (asking(None), "Its messages[1] is not valid: it needs a content"),
        (asking({"total": 7}), "a content that is a string or a list of parts"),
        (asking([{"type": "text", "value": ASKED}]), "a text part needs the key `text`"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "it has `tool_calls`"),
        ({"messages": []}, "does not open with a user's message"),
        ({"messages": chat("a", roles=["tool"])}, "Its messages[0].role, 'tool', is not valid"),
        ({"messages": chat("a", roles=["user"]) * 257}, "at most 256 items"),
        (ROW | {"tools": [{}]}, "it has `tools`, which cannot be read"),
        (ROW | {"videos": ["a.mp4"]}, "it has `videos`"),
        (with_part({"type": "input_audio"}), "content[0].type, 'input_audio', is not valid"),
        (asking(TAGGED), "marks 1 image(s) and lists 0"),
        (asking(ASKED, images=["pics/a b.png"] * 65), "at most 64 items"),
        (asking("<img>pics/other.png</img>" * 65), "limit of 64 images"),
        (asking(TAGGED, images=["gone.png"]), "There is no image file 'gone.png', from"),
        (asking(TAGGED, images=["pics"]), "There is no image file 'pics'"),
        (asking(TAGGED, images=["\0" + "a" * 9000]), "There is no image file"),
        (asking(TAGGED, images=["~\0"]), "There is no image file"),
        (asking(TAGGED, images=["file://[a.png"]), "There is no image file"),
        ({"question": "a", "answers": [{"answer": "b"}]}, "must be 1 to 64 texts"),
        ({"messages": chat([{"type": "image"}], "a", "b"), **IMAGES}, "image in a system message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_names_its_line_and_its_cause(row, cause, file):
    line = row if isinstance(row, bytes) else json.dumps(row).encode()
    with pytest.raises(UnreadableFileError, match=r"(?i)line 3\b.*train.jsonl") as caught:
        read(file, f"{LINE}\r\n\r\n".encode() + line)
    assert cause in str(caught.value)
    assert len(list(islice(read_rows(file), 1))) == 1  # Later rows are not read.


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xef\xbb\xbf\r\n", "has no rows"),
        (b"[]", "has no rows"),
        ([ROW, {"a": 1}], "Cannot use row 2 of"),
        (f"\n[\n{LINE},\n]".encode(), r"Line [34] of .* is not valid JSON"),
        (b"query,response\na,b", "write a JSON object on each line"),
        (b"PAR1\x15\x04\xff", "save it as JSON, JSON Lines or CSV"),
        (LINE.encode("utf-16"), "is not text in UTF-8"),
        (LINE.encode("cp1252"), "is not text in UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read(content, cause, file):
    with pytest.raises(UnreadableFileError, match=cause):
        read(file, content)


def test_a_path_that_is_no_file(file):
    for path, cause in {file: "No such file", file.parent: "Is a directory"}.items():
        with pytest.raises(UnreadableFileError, match=cause):
            next(read_rows(path))


def test_the_limit_is_on_a_row_and_not_on_the_file(file, monkeypatch):
    monkeypatch.setattr(records, "MAX_ROW_CHARACTERS", len(LINE) + 1)
    monkeypatch.setattr(records, "PIECE", 16)
    assert len(read(file, f"[{','.join([LINE] * 9)}]".encode())) == 9  # A list may fill one line.
    assert len(read(file, f"{LINE}\n".encode() * 9)) == 9
    long = LINE.replace(ASKED, ASKED * 99)
    for text, what in {f"{LINE}  \n": "Line 1 of", f"[{LINE},\n{long}]": "line 2 of"}.items():
        with pytest.raises(UnreadableFileError, match=f"{what} .* is over the limit"):
            read(file, text.encode())


@pytest.mark.parametrize("piece", [1, 2, 3, 7, 64])
def test_a_list_is_the_same_wherever_its_pieces_end(piece, file, monkeypatch):
    monkeypatch.setattr(records, "PIECE", piece)
    items = [{"a": '\\"]😀,', "b": [True, None, -1.5e-07]}, 123456, "text", {"c": {"d": False}}]
    file.write_text(json.dumps(items, indent=1))
    assert [json.loads(as_json(item)) for _, item in records.records(file)] == items


@pytest.mark.parametrize("text", [f"[{LINE}", f"[{LINE} {LINE}]", f"[{LINE}]\n[{LINE}]"])
def test_a_list_that_is_cut_short_or_goes_on(text, file):
    with pytest.raises(UnreadableFileError, match="is not valid JSON"):
        read(file, text.encode())


def test_a_list_is_not_held_whole(file):
    file.write_text(json.dumps([{"text": "a" * 10_000}] * 1000))
    tracemalloc.start()
    try:
        assert sum(1 for _ in records.records(file)) == 1000
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_an_image_on_the_web_is_named_and_not_read(file):
    [row] = read(file, asking(TAGGED, images=["https://site.invalid/a.png"]))
    with pytest.raises(ImageUrlError, match="is on the web: download it"):
        read_image(row.images[0].url)


def test_openais_detail_is_kept(file):
    image = {"url": "pics/a b.png", "detail": "low"}
    [row] = read(file, with_part({"type": "image_url", "image_url": image}))
    assert row.images[0].detail == "low"


@pytest.mark.parametrize(
    ("row", "labels"),
    [
        ({"question": "a", "answers": ["b", "c", "b"]}, ("b", "c")),
        ({"question": "a", "answers": "['b', 'c']"}, ("b", "c")),
        ({"question": "a", "answer": "[1, 2]"}, ("[1, 2]",)),
        ({"question": "a", "answer": [10, 20, 30]}, ("[10, 20, 30]",)),
        ({"question": "a", "answers": [10, "ten"]}, ("10", "ten")),
        ({"question": "a", "answers": "[7.50, 8]", "images": "[]"}, ("7.50", "8")),
        ({"question": "a", "response": None, "answer": "b"}, ("b",)),
        ({"question": "a", "label": ["b", "c"]}, ('["b", "c"]',)),
        ({"question": "a", "Ground Truth": {"n": 7.5, "ü": None}}, ('{"n": 7.5, "ü": null}',)),
        ({"messages": chat("a", roles=["user"]), "solution": "b"}, ("b",)),
        ({"prompt": chat("a", roles=["user"]), "answer": "b"}, ("b",)),
        (asking("a", answers=["7,50"], label="other"), (ANSWER, "7,50")),
    ],
)
def test_labels_in_a_column_of_their_own(row, labels, file):
    [row] = read(file, row)
    assert row.labels(row.answers[-1]) == labels


def test_a_trainers_row_may_name_the_file_that_it_came_from(file):
    [row] = read(file, {"instruction": "a", "output": "b", "file": "wiki.txt"})
    assert (row.images, row.extra) == ([], {"file": "wiki.txt"})


def test_a_bad_row_fails_alone_and_keeps_what_could_be_read(file):
    lost = asking(TAGGED, images=["gone.png"], shop="Elm")
    file.write_text("\n".join([LINE[:-9], "", json.dumps(lost), LINE]))
    broken, lost, good = every_row(file)
    assert [row.number for row in (broken, lost, good)] == [1, 2, 3]
    assert "Line 1 of" in broken.fault
    assert (lost.labels(2), lost.extra, good.fault) == ((ANSWER,), {"shop": "Elm"}, None)
    assert "line 3 of" in lost.fault


TABLE = f'image,question,answer,shop\npics/a b.png,{ASKED},"7,50;\n""€""",Elm\n'
SEMICOLONS = TABLE.replace(",", ";").replace("7;50", "7,50")
TABLES = {
    "clean": TABLE,
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "semicolons": f"sep=;\n{SEMICOLONS}",
    "tabs": TABLE.replace(",", "\t").replace("7\t50", "7,50"),
    "a title": f'Labels, of "March;;;\n;;;\n\n{SEMICOLONS}',
    "empty rows": TABLE.replace("shop\n", "shop\n\n,,,\n") + " , ,,\n\n",
    "an empty column": "," + TABLE.replace("shop\n", "shop,\n,").replace("Elm", "Elm,"),
    "other names": TABLE.replace("image,question,answer", "File Name, PROMPT ,Ground-Truth"),
    "the header again": TABLE + "\ufeff" + TABLE.partition("\n")[0],
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it(name, file):
    [row] = read(file.with_suffix(".CSV"), TABLES[name].encode())
    assert turns_of(row) == [("user", [PNG, ASKED]), ("assistant", ['7,50;\n"€"'])]
    assert (row.number, row.extra) == (1, {"shop": "Elm"})


def test_a_question_for_the_rows_that_have_none(file):
    (table := file.with_suffix(".csv")).write_text("file_name,text\npics/a b.png,7.50")
    assert turns_of(next(every_row(table, ASKED))) == CLEAN[1:]
    assert "no question" in next(every_row(table)).fault


def test_no_other_column_stands_in_for_an_empty_answer(file):
    [row] = read(file.with_suffix(".csv"), b"question,answer,reference\nTotal?,,INV-7")
    assert (row.answers, row.extra["reference"]) == ((), "INV-7")


def test_a_tables_bad_row_fails_alone(file):
    (table := file.with_suffix(".csv")).write_text('question,answer\na,7,50\n"a"b,c\na,b')
    many, quoted, good = (row.fault for row in every_row(table))
    assert ("3 cells in line 2" in many, "quotes in line 3" in quoted, good) == (True, True, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.png,What?,7", "has no header that names its columns, and begins with 'a.png"),
        ("question,answer,Answer\na,b,c", "two columns named 'Answer'"),
        ('question,answer\na,"b\nc,d\ne,f', "The quotes in line 2 of"),
        ("question,answer\n,\n", "has no rows"),
    ],
)
def test_a_table_that_cannot_be_read(content, cause, file):
    (table := file.with_suffix(".csv")).write_text(content)
    with pytest.raises(UnreadableFileError, match=cause):
        list(every_row(table))
