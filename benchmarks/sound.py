"""Sound and vibration from a new speaker, recording or load: the series recipe beside the usual plain methods.

    python benchmarks/sound.py DATA [--sets spoken_digits bearings esc10 emodb]

    DATA/spoken_digits/DIGIT/DIGIT_SPEAKER_TAKE.wav   Takes 0 to 19 of the Free Spoken Digit Dataset (Jackson et al.),
                                                      github.com/Jakobovski/free-spoken-digit-dataset
    DATA/esc10/CLASS/FOLD-*.ogg                       ESC-10 (Piczak 2015), github.com/karolpiczak/ESC-10
    DATA/emodb/wav/*.wav                              The Berlin Database of Emotional Speech (Burkhardt et al. 2005)
    DATA/bearings/bearings.npz                        X (2088, 2048), y and load: 58 windows of the drive end at 12 kHz
                                                      for nine faults at four loads (Case Western Reserve University)

Each of hkm's fits is a process of its own on one thread, whose CPU time and peak memory include the imports and the
reading of the files.
"""

import argparse
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

SETS = ("spoken_digits", "bearings", "esc10", "emodb")


def clips(data, name):
    """The files, their labels, their folds, and the groups that a fit is told of."""
    files = np.array(sorted((data / name).glob("*/*.ogg" if name == "esc10" else "*/*.wav")))
    if name == "emodb":  # a name starts with the speaker, and its sixth letter is the emotion
        speakers = np.unique([file.name[:2] for file in files], return_inverse=True)[1]
        return files, np.array([file.name[5] for file in files]), speakers % 5, speakers
    labels = np.array([file.parent.name for file in files])
    if name == "esc10":
        return files, labels, np.array([file.name[0] for file in files]), None
    speakers = np.array([file.name.split("_")[1] for file in files])
    return files, labels, speakers, speakers


def fit_and_score(train, test, groups):
    """Accuracy, the CPU seconds and GB up to the end of the fit, and what it chose. Data are folders or pairs."""
    import hkm

    if isinstance(train, Path):
        train = hkm.read(train)
        groups = groups and [groups[Path(name).name] for name in train.names]
    model = hkm.HKMClassifier(kind="series").fit(*train, groups=groups)
    cost = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    test = hkm.read(test, like=train) if isinstance(test, Path) else test
    return model.score(*test), *cost, model.choices_["views"]


def in_a_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(fit_and_score, *arguments).result()


def mfcc_statistics(file):
    """Of 20 MFCCs: the means, the deviations, those of their differences, and the means in each quarter."""
    import soundfile
    from scipy import fft, signal

    samples, rate = soundfile.read(file)
    size = 2 ** round(np.log2(0.032 * rate))
    hertz, _, power = signal.spectrogram(samples, rate, "hann", size, size * 2 // 3)
    corners = 700 * np.expm1(np.linspace(0, np.log1p(rate / 1400), 42))
    mel = np.array([np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(40)]) @ power
    mfcc = fft.dct(np.log(mel / mel.max() + 1e-8), axis=0, norm="ortho")[:20]
    quarters = [part.mean(axis=1) for part in np.array_split(mfcc, 4, axis=1)]
    return np.concatenate([mfcc.mean(axis=1), mfcc.std(axis=1), np.diff(mfcc).std(axis=1), *quarters])


def svm_score(features, labels, folds, fold):
    """The penalty, the width and whether the quarters count are chosen on the other folds."""
    from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    train, searches = folds != fold, {}
    for columns in (60, 140):
        grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.2 / columns, 1 / columns]}
        search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=LeaveOneGroupOut())
        searches[columns] = search.fit(features[train, :columns], labels[train], groups=folds[train])
    columns = max(searches, key=lambda columns: searches[columns].best_score_)
    return searches[columns].score(features[~train, :columns], labels[~train])


def sounds(data, name):
    files, labels, folds, groups = clips(data, name)
    features = np.array([mfcc_statistics(file) for file in files])
    groups = None if groups is None else {file.name: group for file, group in zip(files, groups)}
    for fold in np.unique(folds):
        with tempfile.TemporaryDirectory() as scratch:
            for file, label, tested in zip(files, labels, folds == fold):
                (folder := Path(scratch, "test" if tested else "train", label)).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, folder)
            ours = in_a_process(Path(scratch, "train"), Path(scratch, "test"), groups)
        yield fold, svm_score(features, labels, folds, fold), *ours


def bearings(data):
    from scipy import signal
    from sklearn.ensemble import RandomForestClassifier

    with np.load(data / "bearings/bearings.npz") as file:
        X, y, loads = file["X"], file["y"], file["load"]
    spectra = np.log(signal.welch(X)[1])
    for load in (0, 3):
        train = loads == load
        forest = RandomForestClassifier(500, random_state=0).fit(spectra[train], y[train])
        ours = in_a_process((X[train], y[train]), (X[~train], y[~train]), None)
        yield f"load {load}", forest.score(spectra[~train], y[~train]), *ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in options.sets:
        print(f"\n{name:14}  peer   hkm  CPU s    GB")
        rows = []
        for fold, *row, views in bearings(options.data) if name == "bearings" else sounds(options.data, name):
            rows.append(row)
            print(
                f"{fold!s:14} {100 * row[0]:5.1f} {100 * row[1]:5.1f} {row[2]:6.1f} {row[3]:5.2f}  {views}", flush=True
            )
        (peer, ours, _, _), (_, _, seconds, memory) = np.mean(rows, axis=0), np.max(rows, axis=0)
        print(f"{'mean; most':14} {100 * peer:5.1f} {100 * ours:5.1f} {seconds:6.1f} {memory:5.2f}")


if __name__ == "__main__":
    main()
