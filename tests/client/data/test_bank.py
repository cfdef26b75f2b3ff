"""A question bank from TOML, spreadsheets and Moodle XML, and its wording as safe markup."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor import InputError
from fedtutor_client.data.bank import moodle_xml
from fedtutor_client.data.bank.markup import one_line, safe_html
from fedtutor_client.data.bank.reading import read_curriculum
from fedtutor_client.data.exports.writing import write_curriculum
from fedtutor_common.protocol.catalogue import Catalogue

XML = """<?xml version="1.0" encoding="UTF-8"?><quiz>
<question type="category"><category><text>$course$/top/In//out</text></category></question>
<question type="multichoice"><name><text>half</text></name>
 <questiontext format="html">
  <text><![CDATA[<p>Half? <img src="@@PLUGINFILE@@/a%20b.png"></p>]]></text>
  <file name="a b.png" path="/" encoding="base64">QUJD</file></questiontext><single>false</single>
 <answer fraction="50"><text>2/4</text></answer><answer fraction="50"><text>3/6</text></answer>
 <answer fraction="-50"><text>2/3</text><feedback><text>Too much.</text></feedback></answer>
 <tags><tag><text>Fractions</text></tag></tags></question>
<question type="truefalse"><name><text>x</text></name><idnumber>tf</idnumber>
 <questiontext format="plain_text"><text>1 &lt;b 2</text></questiontext>
 <answer fraction="0"><text>true</text></answer>
 <answer fraction="100"><text>false</text></answer></question>
<question type="numerical"><name><text>pi</text></name><questiontext><text>Pi?</text></questiontext>
 <answer fraction="100"><text>3.14</text><tolerance>0.005</tolerance></answer></question>
<question type="cloze"><name><text>pi</text></name>
 <questiontext><text>Six sevens are {1:NUMERICAL:=42}.</text></questiontext></question>
<question type="description"><name><text>note</text></name></question></quiz>"""


def read(folder, **files):
    paths = [folder / name.replace("_", ".") for name in files]
    for path, text in zip(paths, files.values(), strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_curriculum(paths)


def essence(bank):
    return {
        id: (
            one_line(q.wording, is_html=q.html),
            q.right_options or q.key,
            q.multiple,
            bank.problems[id],
        )
        for id, q in bank.questions.items()
    }


def test_moodle_xml_is_read_and_written_again(tmp_path):
    bank = read(tmp_path, bank_xml=XML)
    assert essence(bank) == {
        "half": ("Half? [picture]", [0, 1], True, ("Fractions",)),
        "tf": ("1 <b 2", [1], False, ("In/out",)),
        "pi": ("Pi?", ("3.14",), False, ("In/out",)),
        "pi (2)": ("Six sevens are _____.", (), False, ("In/out",)),
    }
    written = moodle_xml.write((id, q, bank.problems[id]) for id, q in bank.questions.items())
    again = read(tmp_path, again_xml=written)
    assert essence(again) == essence(bank) and again.questions["pi"].tolerance == 0.005
    assert "data:image/png;base64,QUJD" in again.questions["half"].wording
    assert again.questions["half"].feedback[2] == "Too much."
    write_curriculum(bank, tmp_path / "bank.toml", comment="")
    assert Catalogue.from_toml(tmp_path / "bank.toml") == bank


def test_a_spreadsheet_may_give_its_keys_in_many_ways(tmp_path):
    sheet = """Quiz,No,Question,Option A,Option B,Option C,Answer,Topic
Angles,1,Is x < 3?,yes,no,,B,Order;Signs
Angles,2,Primes?,2,3,4,"a, b",
,p3,Any prime?,four,five,seven,2|seven,
,p4,Capital of France?,,,,Paris|paris city,
"""
    assert essence(read(tmp_path, bank_csv=sheet)) == {
        "Angles/Q. 1": ("Is x < 3?", [1], False, ("Order", "Signs")),
        "Angles/Q. 2": ("Primes?", [0, 1], True, ()),
        "p3": ("Any prime?", [1, 2], False, ()),
        "p4": ("Capital of France?", ("Paris", "paris city"), False, ()),
    }


def test_option_columns_go_by_their_letters_and_a_row_of_totals_is_no_question(tmp_path):
    bank = read(tmp_path, bank_csv="id,B,A,wording,key\nq,two,one,Which?,A\nTotal,,,,\n")
    assert [(q.options, q.key) for q in bank.questions.values()] == [(("one", "two"), ("one",))]


def test_a_key_may_be_the_letter_of_a_late_option(tmp_path):
    bank = read(tmp_path, bank_csv=f"id,wording,options,key\nq,Which?,{'|'.join('qrstuvwxyz')},J\n")
    assert bank.questions["q"].key == ("z",)


def test_options_may_share_a_cell_and_their_number_is_none(tmp_path):
    bank = read(tmp_path, bank_csv="id,title,options,key\na,Which?,x | y,B\nb,Which?,4,B\n")
    assert [(each.options, each.key) for each in bank.questions.values()] == [
        (("x", "y"), ("y",)),
        ((), ("B",)),
    ]


def test_options_may_have_their_own_table_and_a_curriculum_may_be_added_to(tmp_path):
    bank = read(
        tmp_path,
        questions_csv="id,question_text\n7,<p>Which?</p>\n",
        choices_csv="id,choice_text,is_correct,question_id\n1,Set,false,7\n2,Bag,true,7\n",
        plan_toml='[skills.sets]\n[problems]\n7 = ["sets"]\n',
    )
    assert essence(bank) == {"7": ("Which?", [1], False, ("sets",))}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a_csv", "id,wording,a,b,key\n1,Which?,x,y,D\n", "row 2: the key 'D' is none of"),
        ("a_csv", "id,key\n1,A\n", "no column for the questions' wording"),
        ("a_xml", "<quiz><question>", "is not XML"),
        ("a_xml", "<quiz/>", "has no questions"),
        ("a_toml", '[questions.a]\noptions = ["x"]\nkey = "y"', "each key must be"),
        ("a_toml", '[questions.a]\nskills = ["s"]', "not under .skills."),
        ("a_toml", '[questions.a]\nwordng = "x"', "did you mean 'wording'"),
    ],
)
def test_a_bad_bank_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **{name: text})


def test_tables_and_formulas_are_kept():
    text = '<table onclick="x"><tr><td>a<td><img src="//a.test/tex?T_{1}\\div x^2"></table>'
    assert safe_html(text + "<script>x</script></br><br/><b>", is_html=True) == (
        "<table><tr><td>a</td><td><i>T<sub>1</sub>÷ x<sup>2</sup></i></td></tr></table>"
        "<br><br><b></b>"
    )


PIECES = [
    "<",
    ">",
    '"',
    "'",
    "</",
    "<img src=",
    " alt=",
    " onerror=x",
    "<script>",
    "</script>",
    "<p>",
]
PIECES += ["data:image/png;base64,QQ", "//a.test/tex?", "%3Cb", "&lt;", "<!--", "<![", "<svg>", "_"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_only_listed_tags_come_out(text, is_html):
    allowed = r'</?(p|i|sub|br)>|<img src="data:image/png;base64,[\w+/=]+" alt="[^"<>]*">'
    assert not {*"<>"} & {*re.sub(allowed, "", safe_html(text, is_html=is_html))}
