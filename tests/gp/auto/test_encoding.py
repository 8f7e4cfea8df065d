"""Tables with categories, dates and gaps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer

import widelimit as wl
from widelimit.gp.auto.encoding import Encoding
from widelimit.gp.auto.preparation import Preparation

EFFECTS = {"north": 0.0, "south": 10.0, "east": -10.0}


def survey(count, seed=0):
    """Every kind of column adds to the target, and so does a gap."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": [f"case {seed} {number}" for number in range(count)],
            "site": rng.choice([*EFFECTS], count),
            "smokes": pd.array(rng.random(count) < 0.4, "boolean"),
            "income": rng.normal(5e4, 1e4, count),
            "grade": pd.Categorical(rng.integers(1, 4, count)),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, count), "D"),
            "wave": 3,
            "note": None,
        }
    )
    y = table.site.map(EFFECTS) + 5.0 * table.smokes + table.income / 5e3 + 7.0 * (table.grade == 2)
    y += (table.seen - pd.Timestamp("2020-01-01")).dt.days / 100
    is_gap = rng.random(count) < 0.2
    y += np.where(is_gap, 30 - table.income / 5e3, 0)
    table.loc[is_gap, "income"] = np.nan
    return table, y.to_numpy(float) + rng.normal(0, 0.1, count)


def encoded(table, new=None):
    headings = [*map(str, table.columns)]
    return Encoding.fitted(table, headings, False).applied(table if new is None else new, headings)


@pytest.fixture(scope="module")
def model():
    return wl.AutoGP(seconds=1).fit(*survey(150))


def test_every_kind_of_column_is_learnt_from_and_kept_in_the_file(model, tmp_path):
    new, y = survey(100, seed=1)
    predictions = model.predict(new)
    assert np.sqrt(np.mean((predictions - y) ** 2)) < 0.3
    assert model.n_features_in_ == 8 and [*model.feature_names_in_] == [*new.columns]
    assert "new rows" in model.expected_.holds_for and model.unfamiliar(new).mean() < 0.1
    model.save(tmp_path / "model.npz")
    kept = wl.AutoGP.load(tmp_path / "model.npz")
    new.to_csv(tmp_path / "new.csv", index=False)
    as_text = pd.read_csv(tmp_path / "new.csv", dtype=str)
    for same in (new[new.columns[::-1]].rename(columns=str.upper), new.to_numpy(), as_text):
        np.testing.assert_allclose(kept.predict(same), predictions)
    np.testing.assert_allclose(kept.predict(new[3:4]), predictions[3:4])
    assert kept.expected_ == model.expected_


def test_what_is_done_with_each_column_is_said(capsys):
    wl.AutoGP(seconds=1, progress=True).fit(*survey(40))
    said = capsys.readouterr().err
    for words in ("categories: 'site', 'grade'", "days: 'seen'", "median: 'income'", "empty: 'wave', 'note'", ": 'id'"):
        assert words in said


def test_a_new_category_or_gap_is_no_error(model):
    new, _ = survey(30, seed=2)
    usual = model.predict(new)
    new.loc[0, "site"] = "west"
    new.loc[1, ["site", "smokes", "seen"]] = None
    changed = model.predict(new)
    assert np.isfinite(changed).all() and changed[2:] == pytest.approx(usual[2:])
    with pytest.warns(UserWarning, match="column 'site', such as 'WEST', are none of its training categories"):
        model.predict(new.assign(site=new.site.str.upper()))


def test_other_units_name_the_users_column(model):
    new = survey(30, seed=3)[0].dropna(subset="income")
    with pytest.warns(UserWarning, match="most of these rows.*column 'income'"):
        model.predict(new.assign(income=new.income * 100))


def test_gaps_are_filled_as_scikit_learn_does():
    x = np.random.default_rng(0).normal(size=(30, 4))
    x[::4, 1] = x[::7, 3] = np.nan
    expected = SimpleImputer(strategy="median", add_indicator=True).fit_transform(x)
    np.testing.assert_allclose(Encoding.fitted(x, [], False).applied(x, []), expected)
    for gap in (None, pd.NA):
        np.testing.assert_allclose(encoded(pd.DataFrame(np.where(np.isnan(x), gap, x))), expected)
    assert wl.AutoGP(seconds=1).fit(x, x[:, 0]).score(x, x[:, 0]) > 0.99


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["b", " a", None, "a"], [[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 1, 0]]),
        (pd.Categorical([2, 1, 2]), [[0, 1], [1, 0], [0, 1]]),
        ([True, None, False, "TRUE"], [[1, 0], [1, 1], [0, 0], [1, 0]]),
        (["1.5", " ", "2.5"], [[1.5, 0], [2, 1], [2.5, 0]]),
        (["1970-01-03", "1970-01-01T12:00:00+06:00"], [[2], [0.25]]),
        (pd.period_range("1970-01", periods=2, freq="M"), [[0], [31]]),
        (pd.to_timedelta([12, 48], "h"), [[0.5], [2]]),
    ],
)
def test_one_column(column, expected):
    np.testing.assert_allclose(encoded(pd.DataFrame({"a": column})), expected)


def test_only_the_commonest_categories_get_indicators():
    names = [f"town {number}" for number in range(120)]
    x = encoded(pd.DataFrame({"town": names * 3 + names[20:]}))
    assert x.shape == (460, 100) and x[:120].sum(1).tolist() == [0] * 20 + [1] * 100


def test_indicators_keep_their_scale_while_numbers_are_standardised():
    x = encoded(survey(40)[0])
    scales = Preparation.fitted(x, x.shape[1:], None).scales
    np.testing.assert_allclose(scales, [1, *x[:, 1:3].std(0), *[1] * 7])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("?", r"column 'income': expected numbers, but row 4 \(from 0\) holds '\?'"),
        (np.inf, "'income': row 4.*infinity"),
    ],
)
def test_a_bad_cell_is_named(model, value, message):
    table, y = survey(40)
    table["income"] = table.income.astype(object)
    table.loc[4, "income"] = value
    for attempt in (lambda: model.predict(table), lambda: wl.AutoGP(seconds=1).fit(table, y)):
        with pytest.raises(wl.InputError, match=message):
            attempt()


def test_a_stand_in_for_a_gap_is_named_after_encoding():
    table, y = survey(60)
    table.loc[7, "income"] = -9.9e9
    with pytest.warns(UserWarning, match=r"row number 7 \(from 0\) holds -9.9e\+09 in column 'income'"):
        wl.AutoGP(seconds=1).fit(table, y)


def test_copies_and_groups_of_rows():
    table, y = survey(60)
    model = wl.AutoGP(seconds=1).fit(pd.concat([table, table[:10]]), np.r_[y, y[:10]], groups=np.arange(70) % 5)
    assert model.copies_ == 10 and "new groups" in model.expected_.holds_for


def test_a_missing_label_is_named():
    table, y = survey(20)
    labels = pd.Series(np.where(y > 20, "high", "low"), dtype="string").mask(np.arange(20) == 5)
    with pytest.raises(wl.InputError, match=r"y\[5\]: it is missing"):
        wl.AutoGP(seconds=1).fit(table, labels)
