import gzip
import pathlib
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quatkg import QuatkgError, load_facts, synthetic_facts, train
from quatkg.data.facts.folders import SPLITS
from quatkg.data.reading.writing import csv_chunks, write_table


def to_csv(frame):
    return b"".join(csv_chunks(frame)).decode()


def workbook(frame):
    with tempfile.TemporaryDirectory() as folder:
        write_table(frame, path := pathlib.Path(folder, "a.xlsx"))
        return path.read_bytes()


LABELS = ["NA", "nan", "null", "None", "TRUE", "007", "7", "1e5", "Côte d'Ivoire", 'Sam "Ace" Lee']
LABELS += ['"Weird" Al', "Korea, South", "=1+1", "-5"]
FRAME = pd.DataFrame(
    {
        "head": LABELS,
        "relation": ["meets", "Make a visit"] * 7,
        "tail": LABELS[3:] + LABELS[:3],
        "time": [f"2014-03-{day:02}" for day in range(6, 20)],
    }
)
CSV = FRAME.to_csv(index=False)
BARE = "".join("\t".join(row) + "\n" for row in FRAME.to_numpy())
HEADER = "head,relation,tail,time\n"


@pytest.fixture
def load(tmp_path):
    def load(content, name="facts.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_facts(tmp_path / name, **options)

    return load


SAVED_AS = {
    "commas.csv": CSV,
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "spreadsheet.tsv": FRAME.to_csv(index=False, sep="\t"),
    "published.txt": BARE,
    "no-header.csv": FRAME.to_csv(index=False, header=False),
    "all-quoted.csv": FRAME.to_csv(index=False, quoting=1),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "bom.txt": "\ufeff" + BARE,
    "empty-rows.csv": "\n" + CSV.replace("\n", "\n\n,,,\n  \n", 3),
    "title.csv": "Events, 2014\nBy day,,,\n\n" + CSV,
    "reordered.csv": FRAME.iloc[::-1, ::-1].rename(columns=str.upper).to_csv(index=False),
    "other-words.csv": FRAME.set_axis(["Subject", "Predicate", "Object", "Date"], axis=1).to_csv(),
    "spaces.txt": BARE.replace("\t", " \t "),
    "trailing-tabs.txt": BARE.replace("\n", "\t\n"),
    "invisible.csv": CSV.replace("ô", "o\u0302", 1).replace("Make a", "Make\xa0a", 1),
    "not-ends.csv": FRAME.assign(front_end="web", weekend=1, stop_id=7, end="").to_csv(),
    "repeats.txt": BARE + BARE,
    "own-output.csv": to_csv(FRAME),
    "facts.csv.gz": gzip.compress(CSV.encode()),
    "bars.txt": FRAME.to_csv(index=False, sep="|"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "note-of-two-lines.csv": FRAME.assign(note='One, "two"\nand three').to_csv(index=False),
    "filler.txt": BARE.replace("\n", "\t-1\n"),
    "facts.xlsx": workbook(FRAME.assign(time=pd.to_datetime(FRAME["time"]))),
    "facts.parquet": FRAME.assign(time=pd.to_datetime(FRAME["time"])).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(load, name):
    graph = load(SAVED_AS[name], name)
    assert graph.entities == sorted(LABELS)
    assert graph.fingerprint() == load_facts(FRAME).fingerprint()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        (HEADER + "a,r,b,1\n\na,r,2\n", "row 4: 3 cells where 4"),
        ("a\tr\t1\n" + BARE, "row 1: 3 cells where 4"),
        (HEADER + "a,r,b,1\na,r,b,c,2\n", "row 3: 5 cells"),
        (HEADER + '"a,r,b,1\na,r,b,2\na,r,b,3\n', "row 2"),
        ("Title\n" + HEADER + "  \na,r,b,1\n\na,,b,2\n", "row 6: the relation is empty"),
        (CSV.encode("latin-1"), "row 7: not UTF-8"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (CSV + "a,r,b,soon\n", "row 16: the time 'soon' is not a date"),
        (CSV + "a,r,b,2014-02-30\n", "row 16: the time '2014-02-30'"),
        ("head,relation,tail,start,end\na,r,b,1,2\n", "intervals are not supported"),
        ("a\tr\tb\t2001\t2004\n", "intervals are not supported"),
        ("who,did,whom,when\na,r,b,1\n", "data.columns"),
        ("head,relation,tail,date,time\na,r,b,2014-01-01,10:00\n", "could each be the time"),
        ("head,relation,tail,year,month,day\na,r,b,2014,3,6\n", "could each be the time"),
        ("head,relation,tail,date,End Date\na,r,b,1,2\n", "intervals are not supported"),
        ("head,relation,tail,eventStart,eventEnd\na,r,b,1,2\n", "intervals are not supported"),
        ("head,relation,tail,from,to\na,r,b,2001,2004\n", "intervals are not supported"),
        ("head,relation,tail,date,stop date\na,r,b,1,\na,r,c,1,2\n", "intervals are not"),
        ("head,relation,tail,day,time\na,r,b,1,10:00\n", "could each be the time"),
        (HEADER + "a,r,b,10:00\na,r,c,09:00\n", "has no date.*data.date_format=elapsed"),
        ("a,b;r,s;c,d;1\n", "separated by ';' or by ','.*data.delimiter"),
        ("a r b 1\n", "commas, tabs or semicolons"),
        (HEADER + "a,r,b,1\na,r,b,1\n", "At least 3 distinct facts"),
    ],
)
def test_a_bad_file_is_explained(load, content, message):
    with pytest.raises(QuatkgError, match=message):
        load(content)


def noted(notes):
    rows = (f"a{i},r,b{i},{i},{notes.get(i, 'wire')}\n" for i in range(20))
    return "head,relation,tail,time,source\n" + "".join(rows)


@pytest.mark.parametrize(
    "notes", [{3: '"Talks'}, {3: '"Talks', 9: '"ok"'}, {3: '"Talks', 9: '12"'}, {3: '"', 4: '"'}]
)
def test_an_open_quote_is_named_and_takes_in_no_rows(load, notes):
    with pytest.raises(QuatkgError, match="row 5: a quote opens"):
        load(noted(notes))


def test_an_open_quote_is_found_in_the_last_row_and_in_a_large_file(load):
    with pytest.raises(QuatkgError, match="row 21: a quote opens"):
        load(noted({19: '"Talks'}).strip())
    with pytest.raises(QuatkgError, match="row 5: a quote opens"):
        load(noted({3: '"Talks'}) + "a,r,b,1,a long enough source\n" * 400_000)
    assert len(load(noted({3: '12" pipe', 9: '3" nail'})).facts()) == 20


def test_an_encoding_and_a_delimiter_can_be_given_and_are_kept(load, log):
    for encoding in ("cp1252", "utf-16"):
        graph = load(CSV.encode(encoding), encoding=encoding)
        assert graph.entities == sorted(LABELS) and graph.dialect.encoding == encoding
    graph = load("a,b;r,s;c,d;1\na,b;r,s;c,e;1\na,b;r,s;c,d;2\n", delimiter=";")
    assert graph.entities == ["a,b", "c,d", "c,e"] and graph.dialect.delimiter == ";"
    assert "separated by ';', with times as plain numbers" in log.text


def test_a_list_of_tuples_is_facts():
    rows = list(FRAME.itertuples(index=False, name=None))
    assert load_facts(rows).fingerprint() == load_facts(FRAME).fingerprint()
    with pytest.raises(QuatkgError, match="row 14: the time is empty"):
        load_facts([*rows, ("a", "r", "b")])
    with pytest.raises(QuatkgError, match="a path, a DataFrame or a list"):
        load_facts(7)


def test_a_folder_of_ids_has_the_published_candidates_and_names(tmp_path):
    splits = {"train": "0 \t0\t1\t0\t-1\n1\t1\t10\t24\t-1\n", "valid": "1\t0\t0\t24\t-1\n"}
    for name, text in (splits | {"test": "10\t0\t0\t0\t-1\n", "stat": "12\t3\t0"}).items():
        (tmp_path / f"{name}.txt").write_text(text)
    assert load_facts(tmp_path).sizes == (12, 3, 2)
    names = "Zed\t0\t1913\nAnn\t1\t####\nBo\t10\t1\nBo\t2\t1\n"
    (tmp_path / "entity2id.txt").write_text(names)
    (tmp_path / "relation2id.txt").write_text("sees\t0\nmeets\t1\n")
    graph = load_facts(tmp_path)
    assert graph.entities == ["Ann", "Bo #10", "Bo #2", "Zed"]
    assert graph.relations == ["meets", "sees"]
    assert graph.splits["train"].tolist() == [[3, 1, 0, 0], [0, 0, 1, 1]]
    (tmp_path / "relation2id.txt").write_text("sees\t0\n")
    with pytest.raises(QuatkgError, match="the relation 1, which relation2id.txt lacks"):
        load_facts(tmp_path)


def test_splits_that_follow_one_another_in_time_are_refused(facts, tiny_config, tmp_path):
    part = pd.cut(pd.to_datetime(facts["time"]).dt.day, [0, 11, 12, 14], labels=SPLITS)
    with pytest.raises(QuatkgError, match="follow one another in time.*forecasts"):
        train(tiny_config(), {name: facts[part == name] for name in SPLITS}, workdir=tmp_path / "W")
    assert not (tmp_path / "W").exists()
    assert not load_facts({name: facts[k::3] for k, name in enumerate(SPLITS)}).is_split_by_time()


def test_columns_name_the_four_roles(load):
    content = FRAME.set_axis(["who", "did", "whom", "when"], axis=1).iloc[:, ::-1].to_csv()
    graph = load(content, columns=["Who", "did", "whom", "when"])
    assert graph.fingerprint() == load_facts(FRAME).fingerprint()


label = st.text("ab7 ,;\"'=+-@é\n", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(label, min_size=3, max_size=8, unique=True))
def test_written_labels_read_back_and_none_is_a_formula(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("labels") / "facts.csv"
    path.write_text(
        to_csv(pd.DataFrame({"head": labels, "relation": "r", "tail": labels, "time": -1}))
    )
    assert load_facts(path).entities == sorted(labels)
    written = pd.read_csv(path, dtype=str)
    assert set(written["time"]) == {"-1"}
    assert not written["head"].str.match(r"[=@]|[+-](?!\d+$)").any()


def test_one_file_is_split_by_seed_with_no_fact_in_two_splits(facts):
    graph = load_facts(pd.concat([facts, facts]))
    assert len(graph.facts()) == len(np.unique(graph.facts(), axis=0)) == len(facts)
    assert len(graph.splits["valid"]) == len(graph.splits["test"]) == len(facts) // 10
    assert graph.fingerprint() != load_facts(facts, seed=1).fingerprint()


def test_given_splits_are_kept_and_their_overlap_is_counted(tmp_path):
    (tmp_path / "train.txt").write_text("a\tr\tb\t1\na\tr\tb\t1\nb\tr\ta\t2\n")
    (tmp_path / "dev.csv").write_text(HEADER + "a,r,c,2\n")
    with pytest.raises(QuatkgError, match="needs one test file"):
        load_facts(tmp_path)
    (tmp_path / "test.txt.gz").write_bytes(gzip.compress(b"a\tr\tc\t2\nb\tr\ta\t2\nd\tr\ta\t1\n"))
    summary = load_facts(tmp_path).summary()
    assert [summary[split] for split in ("train", "valid", "test")] == [3, 1, 3]
    assert summary["test_facts_in_train"] == summary["test_facts_in_valid"] == 1
    assert summary["test_entities_not_in_train"] == 2


def test_the_synthetic_graph_has_its_planted_patterns():
    frame = synthetic_facts(entities=30, facts=30 * 4 * 56).astype(str)
    frame["weekday"] = pd.to_datetime(frame["time"]).dt.day_of_week
    visits, hosts, supplies, allies = (
        frame[frame["relation"] == name] for name in ("visits", "hosts", "supplies", "allies with")
    )
    assert (visits.groupby(["head", "weekday"])["tail"].nunique() == 1).all()
    assert (visits.groupby("head")["tail"].nunique() > 3).all()
    assert set(map(tuple, visits[["head", "tail", "time"]].to_numpy())) == set(
        map(tuple, hosts[["tail", "head", "time"]].to_numpy())
    )
    tails = supplies[supplies["head"] == "Amber Bay"].sort_values("time")["tail"]
    assert (tails != tails.shift()).sum() == 4
    assert (allies.groupby("head")["tail"].nunique() == 1).all()


def test_the_synthetic_graph_scales_to_many_answers():
    frame = synthetic_facts(entities=500, relations=20, days=366, facts=90_000, answers=3)
    assert (
        frame.nunique().tolist() == [500, 20, 500, 366] and len(frame.drop_duplicates()) == 90_000
    )
    assert len(frame.drop_duplicates(["head", "relation", "time"])) == 30_000
