"""One random table, held as CSV, xlsx, Parquet, npz and a frame, gives one model."""

import numpy as np
import pandas as pd
import pytest

import hkm

ROWS = 36
NAMES = ["load", "columns", "names", "Total", "#", "2024", "a, b", 'say "so"', "größe; µm", "NA", "x.1", "-", "iloc"]
WORDS = ["Total", "none", "unknown", "#1", "a;b", 'the "best"', "1,5 l", "Zürich", "007", "-", "sum"]


def random_numbers(random):
    makers = [
        lambda: random.integers(8, 72, ROWS) // 2 / 4 + 0.125,  # three decimals, like thousands set off by a point
        lambda: random.integers(-3, 4, ROWS) * 1.0,
        lambda: np.array([float(f"{x:.9g}") for x in random.normal(size=ROWS) * 10.0 ** random.integers(-200, 200)]),
        lambda: np.where(random.random(ROWS) < 0.3, np.nan, random.normal(size=ROWS).round(3)),
    ]
    return [make() for make in makers]


def random_others(random):
    moments = pd.Timestamp("1999-12-25") + pd.to_timedelta(random.integers(10**6, size=ROWS), "min")
    return [
        random.choice([*random.choice(WORDS, 4, replace=False).tolist(), "plain", None], ROWS),
        random.choice(["007", "010", "7"], ROWS),
        random.random(ROWS) < 0.5,
        moments.where(random.random(ROWS) < 0.9),
        moments.strftime("%d.%m.%Y"),
        [f"{value:.1f} kg".replace(".", ",") for value in random.uniform(1, 90, ROWS)],
    ]


@pytest.mark.parametrize("seed", range(4))
def test_every_format_gives_the_same_model(tmp_path, seed):
    pytest.importorskip("pyarrow")
    random = np.random.default_rng(seed)
    only_numbers, classify = seed % 3 == 0, seed % 2 == 0  # an npz holds only numbers
    columns = random_numbers(random) + ([] if only_numbers else random_others(random))
    order, names = random.permutation(len(columns)), random.permutation(NAMES).tolist()
    X = pd.DataFrame({name: columns[place] for name, place in zip(names, order)})
    y = (columns[1] > 0) * 2 + 1 if classify else (columns[0] + random.normal(size=ROWS)).round(4)
    table = X.assign(y=y)
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_excel(tmp_path / "a.xlsx", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    if only_numbers:
        np.savez(tmp_path / "a.npz", X=X.to_numpy(), y=y)

    estimator = hkm.HKMClassifier if classify else hkm.HKMRegressor
    model = estimator(effort="low").fit(X, y)
    assert "left out" not in model.choices_
    for path in sorted(tmp_path.iterdir()):
        data = hkm.read(path, "y")
        assert data.reading.classify == classify, path.name
        np.testing.assert_array_equal(data.y, y, err_msg=path.name)
        other = estimator(effort="low").fit(*data)
        np.testing.assert_array_equal(other.transform(data.X), model.transform(X), err_msg=path.name)
        np.testing.assert_array_equal(other.predict(data.X), model.predict(X), err_msg=path.name)
        np.testing.assert_array_equal(model.predict(data.X), model.predict(X), err_msg=path.name)


def test_durations_as_pandas_writes_them(tmp_path):
    waits = pd.to_timedelta(np.arange(20) * 7.5, unit="h")
    pd.DataFrame({"wait": waits, "y": np.arange(20.0)}).to_csv(tmp_path / "waits.csv", index=False)
    np.testing.assert_array_equal(hkm.read(tmp_path / "waits.csv", "y").X["wait"], waits)


@pytest.mark.parametrize(("usual", "odd"), [("${}.5", "€7.5"), ("{}.5", "1.2bn")])
def test_another_currency_or_a_factor_is_not_dropped(tmp_path, usual, odd):
    cells = [*map(usual.format, range(20)), odd]
    pd.DataFrame({"sum": cells, "y": np.arange(21.0)}).to_csv(tmp_path / "sums.csv", index=False)
    with pytest.raises(hkm.InputError, match="Write them all alike"):
        hkm.read(tmp_path / "sums.csv", "y")
