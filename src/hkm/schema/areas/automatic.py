"""The automatic estimators, and the parts that their recipes share."""

from hkm.schema.areas.common import CLASSES, INPUTS, TARGETS, TEMPERATURE, VALIDATION, Fields
from hkm.schema.records import Area, Field, Record

_AUTOMATIC: Fields = {
    **INPUTS,
    **VALIDATION,
    "kind_": "The kind of data",
    "model_": "The fitted recipe, such as an `ImageModel`",
    "n_examples_": "The number of training examples",
    "training_": "The `Training` record",
    "validation_interval_": "The 95% interval of the validation score",
    "baseline_score_": "The score of always guessing the commonest class or the mean",
    "cluster_fall_": Field("How much lower the score is with tight clusters left out, if clearly so", default=None),
    "example_names_": "The training examples' names, if they are kept",
    "reading_": "The `Reading` of the training files, if there were any",
}

AREA = Area(
    "Automatic estimators",
    modules=("hkm.auto",),
    records=(
        Record(
            "HKMClassifier",
            "The automatic classifier",
            **_AUTOMATIC,
            **CLASSES,
            **TEMPERATURE,
            offsets_=Field("What is added to the scores over the temperature. Tags have both for each", default=0.0),
            bend_=Field("If b is not 0, each score s first becomes asinh(b s) / asinh(b)", default=0.0),
            recalls_=Field("The recall that was asked of each class or tag, or NaN", default=None),
            thresholds_=Field("The probability from which each is predicted, or NaN", default=None),
        ),
        Record(
            "HKMRegressor",
            "The automatic regressor. Its recipe sees standardised targets",
            **_AUTOMATIC,
            **TARGETS,
            target_mean_="Each target's mean",
            target_scale_="Each target's standard deviation",
            target_bounds_=Field("The floor and the cap of each target. None also makes intervals even", default=None),
        ),
        Record(
            "Training",
            "What is kept of the training set, to judge and explain predictions",
            answers="The classes' indices, the tags as truth values, or the standardised targets",
            weights="The examples' weights, if they differ",
            groups="The groups that were left out together, if any",
            left_out="The recipe's `LeftOut` scores",
            sample_rows="The indices of some examples, for a table's model that does not keep them all",
            sample="Their features",
            own_weights=Field("The weights that the user gave, by which figures are reported", default=None),
            stretches=Field("Each example's stretch of time, if each was judged by earlier ones", default=None),
        ),
        Record(
            "Head",
            "A linear or Gaussian model on a network's features",
            scaler="The features' `Scaler`",
            gamma="Of the kernel exp(-gamma r²), or 0 for a linear head",
            solution="The `Solution`. A Gaussian head sums over its centres, as bytes, or if it has none the examples",
            examples="The kept examples' features, as bytes",
            rows="Their indices in the training set",
            groups="The user's groups, joined where they hold copies",
        ),
        Record(
            "Scaler",
            "A feature f becomes clip((f - mean) / scale) * weight",
            mean="Each feature's mean",
            scale="Its standard deviation, with a floor",
            weight="Its weight",
            step="The deviations that one unit of a kept byte stands for",
            most_steps=Field("The steps at which the clip is", default=127),
        ),
    ),
)
