"""Fields that several records share."""

from hkm.schema.records import Field

Fields = dict[str, str | Field]

INPUTS: Fields = {
    "n_features_in_": "The length of the training inputs' second axis",
    "feature_names_in_": "The training columns' names, if they had any",
}
CLASSES: Fields = {"classes_": "The class labels, sorted"}
TEMPERATURE: Fields = {"temperature_": "What the scores are divided by before the softmax"}
TARGETS: Fields = {"target_shape_": "The shape of one prediction"}
VALIDATION: Fields = {"validation_score_": "The accuracy or R² on left-out examples"}
CHOICES: Fields = {"choices": "What the fit chose, in words"}
NETWORK_MODEL: Fields = {
    "head": "The `Head` on the features",
    "symmetry_scores": "The score of each group that was tried",
    **CHOICES,
}
