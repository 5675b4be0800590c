"""Files as people save them give the clean file's data, or an error that names the cause."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesfda as bf
from bayesfda.files import limits
from bayesfda.files.reading import read

FORMULA = "y ~ lf(X) + age + site"
IDS, GRID = ["s10", "s2", "s1", "s3"], [0, 0.5, 1, 2.5]
SCALARS = pd.DataFrame(
    {
        "id": IDS,
        "site": ["Zürich", "Bern", "Zürich", "Bern"],
        "age": [41, 1250, 33, 58],
        "y": [-2.11, 1.234, np.nan, 0.5],
    }
)
VALUES = np.random.default_rng(0).normal(size=(4, 4)).round(3)
VALUES[1, 2] = np.nan
WIDE = SCALARS.join(pd.DataFrame(VALUES, columns=[f"X_{t}" for t in GRID]))
LONG = SCALARS.loc[np.repeat(range(4), 4)].assign(t=GRID * 4, X=VALUES.ravel())
ONCE = LONG.assign(**{name: LONG[name].where(LONG.t.values == 0) for name in ("y", "age", "site")})
DAYS = pd.to_datetime(["2024-01-05", "2024-01-20", "2024-02-03", "2024-03-15"])
DAY_NUMBERS = [19727, 19742, 19756, 19797]
layouts = pytest.mark.parametrize("table", [WIDE, LONG, ONCE], ids=["wide", "long", "once"])


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8", name="data.csv"):
        (tmp_path / name).write_bytes(
            (content if isinstance(content, str) else csv(content)).encode(encoding)
        )
        return tmp_path / name

    return save


def csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def assert_clean(data, grid=GRID):
    assert list(data["X"].ids) == list(data["y"].index) == IDS
    assert_allclose(data["X"].grid, grid)
    assert_array_equal(data["X"].values, VALUES)
    assert_array_equal(data["y"], SCALARS.y)
    assert list(data["age"]) == list(SCALARS.age)
    assert list(data["site"]) == list(SCALARS.site)


FORMS = {
    "clean": csv,
    "tabs": lambda t: csv(t, sep="\t"),
    "spaces": lambda t: csv(t, sep=" ", na_rep="NA"),
    "decimal commas": lambda t: csv(t, sep=";").replace(".", ","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "thousands": lambda t: csv(t, sep=";", decimal=",").replace("1250", "1.250"),
    "bom": lambda t: "\ufeff" + csv(t, quoting=1),
    "old line ends": lambda t: csv(t).replace("\n", "\r"),
    "titles": lambda t: 'Our study, 2024\n\n"Two\nlines"\n,,,\n' + csv(t),
    "titles with a quote": lambda t: '\nProbe at 5" depth\r\r' + csv(t),
    "units on a curve": lambda t: re.sub(r"(X_[\d.]+)", r"\1 (mg)", csv(t)),
    "empty rows": lambda t: csv(t).replace("\n", "\n\n,,\n  \n"),
    "headers": lambda t: csv(t.rename(columns=lambda c: f" {c.swapcase().replace('_', ' ')} ")),
    "accents and units": lambda t: csv(t).replace("age", "Âge (years)").replace("ü", "u\u0308", 1),
    "minus signs": lambda t: csv(t).replace("-", "\u2212"),
    "row numbers": lambda t: t.to_csv(),
    "R's row names": lambda t: t.to_csv(sep="\t", index_label=False, na_rep="NA"),
    "trailing separators": lambda t: csv(t).replace("\n", ",\n"),
    **{gap: lambda t, gap=gap: csv(t, na_rep=gap) for gap in ("NA", "n/a", ".", "-", "#DIV/0!")},
}


@layouts
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text(saved, table, form):
    assert_clean(read(saved(FORMS[form](table)), FORMULA))


@layouts
def test_binary_formats(tmp_path, table):
    with pd.ExcelWriter(tmp_path / "a.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1, na_rep="NA")
    table.set_index("id").to_parquet(tmp_path / "a.parquet")
    table.fillna({"site": ""}).reset_index(drop=True).to_xarray().to_netcdf(tmp_path / "a.nc")
    for name in ("a.XLSX", "a.parquet", "a.nc"):
        assert_clean(read(tmp_path / name, FORMULA))


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_square_netcdf_curves_run_along_their_own_dimension(tmp_path, engine):
    dataset = SCALARS.rename(columns={"id": "plant"}).set_index("plant").to_xarray()
    dataset["x"] = xr.DataArray(VALUES.T, {"day": DAYS, "plant": IDS})
    dataset.to_netcdf(tmp_path / "a.nc", engine=engine)
    assert_clean(read(tmp_path / "a.nc", FORMULA), DAY_NUMBERS)


@layouts
def test_without_a_formula_every_column_is_read(saved, table):
    data = read(saved(table))
    assert set(data) == {"id", "site", "age", "y", "X"}
    assert_clean(data)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d 00:00"],
)
def test_dates_as_t(saved, form):
    days = list(DAYS.strftime(form))
    assert_clean(read(saved(LONG.assign(t=days * 4)), FORMULA), DAY_NUMBERS)
    for prefix in ("X_", ""):
        wide = WIDE.set_axis([*SCALARS, *(prefix + day for day in days)], axis=1)
        assert_clean(read(saved(wide), FORMULA), DAY_NUMBERS)


def test_dates_that_spreadsheets_write(saved, tmp_path):
    for days in (np.add(DAY_NUMBERS, 25569), DAYS.strftime("%Y%m%d")):
        long = LONG.drop(columns="t").assign(date=list(days) * 4)
        assert_clean(read(saved(long), FORMULA), DAY_NUMBERS)
    WIDE.set_axis([*SCALARS, *DAYS], axis=1).to_excel(tmp_path / "a.xlsx", index=False)
    assert_clean(read(tmp_path / "a.xlsx", FORMULA), DAY_NUMBERS)


@pytest.mark.parametrize("form", ["X{}", "x.{}", "X-{}", "X [{}]", "X_{}nm", "{}"])
def test_wide_headers(saved, form):
    wide = WIDE.set_axis([*SCALARS, *map(form.format, [1, 2, 10, 20])], axis=1)
    assert_clean(read(saved(wide), FORMULA), [1, 2, 10, 20])


def test_units_and_totals_are_left_out_with_a_warning(saved):
    header, body = csv(WIDE).split("\n", 1)
    path = saved(f"{header}\n,,years,kg\n{body}Total,,1382,0,1,1,1,1\nSource: our clinic\n")
    with pytest.warns(bf.DataWarning) as caught:
        assert_clean(read(path, FORMULA))
    assert "'years', 'kg'" in str(caught[0].message)
    assert "line 7, 8" in str(caught[1].message)


def test_a_short_row_is_a_warning(saved):
    with pytest.warns(bf.DataWarning, match="fewer cells than columns in line 3"):
        read(saved("y,w,z\n1,2,\n3,4\n5,6,7\n"), "y ~ w")


def test_a_row_of_gaps_keeps_its_place(saved):
    data = read(saved("y,w\n1,2\nNA,NA\n\n3,4\n"), "y ~ w")
    assert_array_equal(data["w"], [2, np.nan, 4])


def test_labels(saved):
    path = saved(
        "y,g,dose,code,gene\n1,male,none,07,AA\n2,Male,low,7,Aa\n3,male,low,1,aa\n4,f,low,1,AA"
    )
    with pytest.warns(bf.DataWarning, match="'Male' beside 'male'"):
        data = read(path, "y ~ g + dose + re(code) + gene")
    assert list(data["g"]) == ["male", "male", "male", "f"]
    assert (data["dose"].iloc[0], data["code"].nunique(), data["gene"].nunique()) == ("none", 3, 3)


def test_id_and_t_are_inferred_from_how_they_behave(saved):
    long = LONG.rename(columns={"id": "leaf", "t": "lambda"})
    assert_clean(read(saved(long), FORMULA))
    path = saved(long.assign(band=[1, 2, 3, 4] * 4))
    with pytest.raises(ValueError, match="t=, from among lambda, band"):
        read(path, FORMULA)
    assert_clean(read(path, FORMULA, id="Leaf", t="band"), [1, 2, 3, 4])


def test_the_formula_tells_curves_from_repeated_measures(saved):
    path = saved(LONG)
    assert len(read(path, "X ~ s(t) + re(id)")["X"]) == 16
    assert len(read(path, "X ~ site", layout="wide")["X"]) == 16
    with pytest.warns(bf.DataWarning, match="one curve for each 'id', over 't'"):
        assert_array_equal(read(path, "X ~ site")["X"].values, VALUES)


def test_each_long_curve_has_its_own_domain(saved):
    both = pd.concat([LONG, LONG.rename(columns={"X": "Z"}).assign(t=LONG.t.values + 10)])
    data = read(saved(both), "y ~ lf(X) + lf(Z)")
    assert (data["X"].domain, data["Z"].domain) == ((0, 2.5), (10, 12.5))


@pytest.mark.parametrize(
    ("text", "cause", "option", "expected"),
    [
        (
            "y;w\n1;1,234\n2;5,678\n",
            "'1,234' in line 2.*decimal=",
            {"decimal": ","},
            [1.234, 5.678],
        ),
        ("y;w\n1;1.234\n2;5.678\n", "'1.234' in line 2.*decimal=", {"decimal": ","}, [1234, 5678]),
        ("y,w\n1,01/02/1970\n2,01/03/1970\n", "dates=", {"dates": "dmy"}, [31, 59]),
        (
            "y,w\n1,2\n2,lost\n3,4\n",
            "'lost' in line 3.*missing=",
            {"missing": "lost"},
            [2, np.nan, 4],
        ),
    ],
)
def test_a_doubt_is_an_error_that_an_option_settles(saved, text, cause, option, expected):
    with pytest.raises(ValueError, match=cause):
        read(saved(text), "y ~ w")
    values = read(saved(text), "y ~ w", **option)["w"]
    is_date = values.dtype.kind == "M"
    assert_array_equal((values - pd.Timestamp(0)).dt.days if is_date else values, expected)


def test_a_code_for_missing_values(saved):
    assert_clean(read(saved(csv(WIDE, na_rep="-999.0")), FORMULA, missing=["-999"]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(saved, encoding):
    with pytest.raises(ValueError, match=r"not utf-8 text.*encoding="):
        read(saved(WIDE, encoding), FORMULA)
    assert_clean(read(saved(WIDE, encoding), FORMULA, encoding=encoding))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (csv(WIDE[:0]), "no rows"),
        (csv(WIDE.assign(age=WIDE.age.astype(str) + " y")), "'41 y' in line 2.*unit"),
        (csv(WIDE).replace("-2.11", "<0.1"), "'<0.1' in line 2"),
        (csv(WIDE.assign(age="3. Okt 2024")), "not a date like"),
        (csv(WIDE).replace("-2.11", "inf"), "infinite in line 2"),
        (csv(WIDE).replace("-2.11", "-2,11"), "Expected 8 fields in line 2, saw 9"),
        (csv(WIDE).replace("site", "sites"), "Did you mean 'sites'"),
        (csv(WIDE).replace("id", "age"), "all stand for 'age'"),
        (csv(WIDE).replace("X_0.5", "X_1.0"), "repeat a t"),
        (csv(WIDE).replace("X_0.5", "X_30min"), "'30min'"),
        (csv(LONG).replace("-2.11", "7", 1), "one value for each 'id', but s10 has '7', '-2.11'"),
        (csv(LONG).replace("s2", "", 1), "no 'id' in line 6"),
        (csv(LONG.assign(t=["13/01/2024", "01/14/2024"] * 8)), "'01/14/2024'.*not a date"),
        (csv(LONG.assign(t=list("abcd") * 4)), "'a' in line 2, but must hold numbers"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_errors_name_the_file_and_the_cause(saved, text, cause):
    with pytest.raises(ValueError, match=f"Cannot read .*data.csv.*{cause}"):
        read(saved(text), FORMULA)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.nc", "a.xls"])
def test_a_file_that_is_not_what_its_name_says(saved, name):
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        read(saved(WIDE, name=name), FORMULA)


def test_limits(saved, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["y", "w"])
    book.active["XFD5000"] = 1
    book.save(tmp_path / "far.xlsx")
    WIDE.to_parquet(tmp_path / "a.parquet")
    WIDE.to_xarray().to_netcdf(tmp_path / "a.nc")
    monkeypatch.setattr(limits, "MAX_CELLS", 10)
    for path in [saved(WIDE), *(tmp_path / name for name in ("far.xlsx", "a.parquet", "a.nc"))]:
        with pytest.raises(ValueError, match="cells, and the limit is"):
            read(path, "y ~ age")


def test_graphs(saved):
    data = saved("y,region\n1,a\n2,b\n3,c\n")
    pairs = saved("from,to\na,b\nb,c\n", name="pairs.csv")
    matrix = saved(",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", name="matrix.csv")
    assert read(data, "y ~ car(region, W)", graph=pairs)["W"] == [["a", "b"], ["b", "c"]]
    assert read(data, "y ~ car(region, W)", graph=matrix)["W"].loc["b"].tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="graph="):
        read(data, "y ~ car(region, W)")


def test_a_graph_keeps_its_leading_zeros_and_its_first_pair(saved):
    data = saved("y,region\n1,01\n2,02\n3,10\n")
    for header in ("from,to\n", ""):
        pairs = saved(f"{header}01,02\n02,10\n", name="pairs.csv")
        assert read(data, "y ~ car(region, W)", graph=pairs)["W"] == [["01", "02"], ["02", "10"]]


@pytest.mark.parametrize(
    "text",
    [
        "y,g\n1,poor\n2,good\n4,good\n3,average\n",
        "g,y\npartial,1\npartial,2\nnone,4\ntotal,3\n",
        "id,y,g,note\na,1,x,\nb,2,x,\nc,4,x,\nd,3,z,total\n",
        "station,y,g\nND,1,x\nNE,2,x\nMN,4,x\nSD,3,z\n",
    ],
)
def test_a_last_row_of_data_is_not_taken_for_totals(saved, text):
    assert list(read(saved(text), "y ~ g")["y"]) == [1, 2, 4, 3]


@pytest.mark.parametrize("footer", ["Mean,2.33,4\nSD,1.53,1\n", ",7,12\n", "Total,7,\nn,3,3\n"])
def test_statistics_under_a_table_are_not_data(saved, footer):
    with pytest.warns(bf.DataWarning, match="line 5"):
        data = read(saved(f"leaf,y,w\na,1,3\nb,2,4\nc,4,5\n{footer}"), "y ~ w")
    assert list(data["w"]) == [3, 4, 5]


@pytest.mark.parametrize("name", ["id", "PatientID", "leaf"])
@pytest.mark.parametrize(
    "ids", [["010", "007", "120", "003"], ["1.10", "1.20", "2.10", "3.5"], ["1E3", "2E1", "5", "6"]]
)
def test_ids_stay_as_they_are_written(saved, name, ids):
    data = read(saved(LONG.assign(id=np.repeat(ids, 4)).rename(columns={"id": name})), FORMULA)
    assert list(data["X"].ids) == list(data["y"].index) == ids
    assert_array_equal(data["X"].values, VALUES)


def test_genotypes_are_kept_apart_among_other_labels(saved):
    assert read(saved("g,y\nAA,1\nAa,2\naa,3\nuntyped,4\n"), "y ~ g")["g"].nunique() == 4


@pytest.mark.parametrize("heading", ["X_0_5", "X.0.5", "X0.5"])
def test_a_curve_does_not_lose_a_column_that_is_spelt_another_way(saved, heading):
    with pytest.raises(ValueError, match=f"'{heading}' look like points of 'X'"):
        read(saved(WIDE.rename(columns={"X_0.5": heading})), FORMULA)


def test_headings_with_a_bare_point_or_with_thousands(saved):
    assert_clean(read(saved(WIDE.rename(columns={"X_0.5": "X_.5"}).assign(X2_1=1)), FORMULA))
    wide = WIDE.set_axis([*SCALARS, "900", "950", "1,000", "1,050"], axis=1)
    assert_clean(read(saved(wide), FORMULA), [900, 950, 1000, 1050])


def test_commas_in_titles_do_not_choose_the_separator(saved):
    path = saved("Study A, 2024\nSite B, Bern\ny;w\n1,5;1\n2,5;2\n")
    assert list(read(path, "y ~ w")["y"]) == [1.5, 2.5]


def test_short_years_clocks_and_amounts_to_date(saved):
    text = "sales to date,born,at\n20000,31/01/55,9:00 AM\n30000,13 Feb 60,1:30 pm\n"
    data = read(saved(text + "40000,14/02/2071,12:00 AM\n"))
    assert list(data["sales to date"]) == [20000, 30000, 40000]
    assert list(data["born"].dt.year) == [1955, 1960, 2071]
    assert list(data["at"] / pd.Timedelta(hours=1)) == [9, 13.5, 0]


@pytest.mark.parametrize("name", ["id", "leaf"])
def test_scalars_that_a_long_file_repeats_count_once(saved, name):
    path = saved(LONG[LONG.t < 1].rename(columns={"id": name}))
    with pytest.warns(bf.DataWarning, match="count once"):
        assert list(read(path, "y ~ age")["age"]) == list(SCALARS.age)
    assert len(read(path, "y ~ age", layout="wide")["age"]) == 8


def test_a_few_readings_an_id_are_rows_and_say_so(saved):
    with pytest.warns(bf.DataWarning, match=r"'id' repeats. Add re\(id\)"):
        assert len(read(saved(LONG[LONG.t < 1]), "X ~ site")["X"]) == 8


def test_a_binary_curve_that_seldom_changes_is_a_curve(saved):
    path = saved(LONG.assign(X=[0, 1, 1, 1] + [0] * 12))
    assert read(path, "X ~ site", layout="long")["X"].values.shape == (4, 4)


def test_text_with_nul_characters_is_refused(saved):
    with pytest.raises(ValueError, match="not utf-8 text"):
        read(saved("y,w\n12,34\n", "utf-16-le"), "y ~ w")
