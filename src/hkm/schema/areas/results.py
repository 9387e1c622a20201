"""The records that the automatic estimators return."""

from hkm.schema.records import Area, Field, Record

AREA = Area(
    "Explanations and audits",
    modules=("hkm.auto",),
    in_model_files=False,
    records=(
        Record(
            "Explanation",
            "Why one input got its prediction",
            prediction="The class or the number",
            rival="The next most likely class",
            score="The lead over that class, or the predicted number",
            supporting="The `TrainingExample` records that raise the score most",
            opposing="Those that lower it most",
            evidence="A credit for each cell or column of the input",
            blank="The score of a blank input",
            label=Field("The class or tag that was asked about, if any", default=None),
        ),
        Record(
            "EvidenceMap",
            "Where in one input the evidence lies",
            values="A number for each cell and output",
            edges="The cells' edges along each axis, in pixels or samples",
        ),
        Record(
            "TrainingExample",
            "One example's part in a score",
            index="Its place in the training set",
            name="Its name, if that is known",
            label="Its class or target",
            part="What it adds to the score",
        ),
        Record(
            "LabelAudit",
            "The training examples, the most suspicious first",
            rows="Their indices",
            given="Their labels",
            suggested="What the other examples make of them",
            suspicion="How doubtful each label is",
            likely="How many of the first are probably wrong",
        ),
        Record(
            "Predictions",
            "The left-out predictions",
            rows="The indices of the training examples that were judged",
            values="Their probabilities or numbers",
        ),
        Record(
            "OperatingPoint",
            "The threshold of one class or tag",
            wanted="The recall that was asked for",
            threshold="The probability from which it is predicted",
            examples="How many left-out examples have it",
            recall="The share of those that is found",
            recall_interval="A 95% interval for that share on new data",
            false_alarms="The share of the other examples for which it is predicted",
            precision="The share of its predictions that are right",
        ),
    ),
)
