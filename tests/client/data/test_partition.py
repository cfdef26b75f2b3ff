from collections import Counter

import pytest
from pydantic import TypeAdapter

from fedtutor_client.data.exports.partition import into_sites, site_names
from fedtutor_client.data.split import Role, Split
from fedtutor_common.errors import InputError
from fedtutor_common.schema import SiteName
from tests.support.exports import cells, saved


def export(folder, schools, name="all.csv"):
    rows = [f"s{n},p{k},{k % 2},{school}\n" for k in range(2) for n, school in enumerate(schools)]
    return saved(folder, "student,problem,correct,school_id\n" + "".join(rows), name)


def test_random_sites_are_even_whole_and_independent_of_roles(tmp_path):
    sites, split = into_sites([export(tmp_path, [""] * 1000)], sites=10)
    assert list(sites) == [f"site-{n}" for n in range(1, 11)]
    assert len({student for site in sites.values() for student in site.ids("student")}) == 1000
    for site in sites.values():
        assert cells(site, "problem") == ["p0", "p1"] * 100
        assert 2 <= Counter(split.of_students(site.ids("student")))[Role.TEST] <= 22


def test_sites_by_column_count_who_is_left_out(tmp_path):
    path = export(tmp_path, ["North/East"] * 12 + ["007"] * 10 + ["Tiny"] * 9 + [""] * 3)
    with path.open("a") as file:
        file.write("s0,p2,1,007\ns1,p2,1,\n")
    sites, _ = into_sites([path], site_column="School ID")
    assert {name: len(site.frame) for name, site in sites.items()} == {"007": 20, "North-East": 26}
    dropped = sum((Counter(site.dropped) for site in sites.values()), Counter())
    assert dropped == {"student has no School ID": 6, "site has under 10 students": 18}
    assert sum(site.students_dropped for site in sites.values()) == 12


def test_a_split_file_fixes_roles_and_sites(tmp_path):
    listed = saved(tmp_path, "user_id;split;site\ns0;Train;b\ns1;test;a\ns2;valid;b\nx;test;c\n")
    sites, split = into_sites([export(tmp_path, [""] * 4)], split_file=listed)
    assert {name: site.ids("student") for name, site in sites.items()} == {
        "a": ["s1"],
        "b": ["s0", "s2"],
    }
    assert split.of_students(["s0", "s1", "s2"]).tolist() == [
        Role.TRAIN,
        Role.TEST,
        Role.VALIDATION,
    ]
    assert sites["a"].dropped == {"not in the split file": 2}


def test_each_export_is_a_site_named_after_its_file_or_folder(tmp_path):
    names = ("elm/export.csv", "oak/export.csv", "St. Mary's.csv")
    sites, split = into_sites([export(tmp_path, ["x"], name) for name in names])
    assert (list(sites), split) == (["elm", "oak", "St. Mary's"], Split())


def test_site_names_are_valid_and_distinct():
    names = site_names(["a", "A", "a-2", "../a", "", "***", "é" * 99, "é" * 98, "x\ny", "学校 ½²"])
    assert len({name.casefold() for name in names}) == 10
    assert TypeAdapter(list[SiteName]).validate_python(names) == names


@pytest.mark.parametrize(
    ("copies", "how", "split", "message"),
    [
        (1, {"sites": 4}, None, "from 1 to 3"),
        (1, {"sites": 2, "site_column": "school_id"}, None, "only one of"),
        (1, {"site_column": "district"}, None, "no column 'district'"),
        (1, {"site_column": "school_id"}, None, "has 10 students"),
        (2, {}, None, "given twice"),
        (1, {}, "s0,exam", "row 2.*not train, validation or test"),
        (1, {}, "s0,test\ns0,train", "row 3.*listed twice"),
        (1, {}, "nobody,test", "none of the students"),
    ],
)
def test_impossible_cuts_are_refused(tmp_path, copies, how, split, message):
    listed = split and saved(tmp_path, f"student,split\n{split}\n")
    with pytest.raises(InputError, match=message):
        into_sites([export(tmp_path, "xyz")] * copies, split_file=listed, **how)
