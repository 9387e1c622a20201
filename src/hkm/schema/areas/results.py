"""What `explain` and `audit_labels` return."""

from hkm.schema.records import Area, Record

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
    ),
)
