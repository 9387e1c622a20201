"""The automatic estimators, and the parts that their recipes share."""

from hkm.schema.areas.common import CLASSES, INPUTS, TARGETS, TEMPERATURE, VALIDATION, Fields
from hkm.schema.records import Area, Record

_AUTOMATIC: Fields = {
    **INPUTS,
    **VALIDATION,
    "kind_": "The kind of data",
    "model_": "The fitted recipe, such as an `ImageModel`",
    "n_examples_": "The number of training examples",
    "training_": "The `Training` record",
    "validation_interval_": "The 95% interval of the validation score",
    "baseline_score_": "The score of always guessing the commonest class or the mean",
    "example_names_": "The training examples' names, if they are kept",
    "reading_": "The `Reading` of the training files, if there were any",
}

AREA = Area(
    "Automatic estimators",
    modules=("hkm.auto",),
    records=(
        Record("HKMClassifier", "The automatic classifier", **_AUTOMATIC, **CLASSES, **TEMPERATURE),
        Record(
            "HKMRegressor",
            "The automatic regressor. Its recipe sees standardised targets",
            **_AUTOMATIC,
            **TARGETS,
            target_mean_="Each target's mean",
            target_scale_="Each target's standard deviation",
        ),
        Record(
            "Training",
            "What is kept of the training set, to judge and explain predictions",
            answers="The classes' indices, or the standardised targets",
            weights="The examples' weights, if they differ",
            groups="The groups that were left out together, if any",
            left_out="The recipe's `LeftOut` scores",
            sample_rows="The indices of some examples, for a table's model that does not keep them all",
            sample="Their features",
        ),
        Record(
            "Head",
            "A linear or Gaussian model on a network's features",
            scaler="The features' `Scaler`",
            gamma="Of the kernel exp(-gamma r²), or 0 for a linear head",
            solution="The `Solution`",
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
            step="The deviations that one unit of a kept byte stands for. The clip is at 127 steps",
        ),
    ),
)
