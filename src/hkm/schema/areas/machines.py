"""Kernel ridge, HyperBF and backpropagation, and the parts that they share with the automatic estimators."""

from hkm.schema.areas.common import CLASSES, INPUTS, TARGETS, TEMPERATURE, VALIDATION, Fields
from hkm.schema.records import Area, Field, Record

_RIDGE: Fields = {
    **INPUTS,
    **VALIDATION,
    "centers_": "The inputs in the kernel's sum, if there is one",
    "coef_": "A row for each centre or feature, and a column for each output",
    "intercept_": "A constant for each output",
    "alpha_": "The penalty",
}
_KERNEL_RIDGE: Fields = {
    **_RIDGE,
    "kernel_": 'The kernel in use, or "precomputed"',
    "input_shape_": "The shape of one input",
    "solver_": "The method that found the coefficients",
}
_HYPERBF: Fields = {
    **_RIDGE,
    "mean_": "The mean training input",
    "components_": "The matrix W of the learned norm",
    "feature_importances_": "Each column's share of that norm",
    "n_iter_": "The steps of training",
}
_BACKPROP: Fields = {
    **INPUTS,
    "network_": "The trained `Network`",
    "loss_curve_": "The training loss of each epoch",
    "validation_curve_": "The same on held-out rows, if there were any",
    "n_iter_": "The epochs of training",
}

AREA = Area(
    "Machines",
    modules=("hkm.machines",),
    records=(
        Record(
            "KernelRidgeRegressor",
            "Kernel ridge regression",
            **_KERNEL_RIDGE,
            **TARGETS,
            posterior_=Field("The `ExactPosterior` or `SpanPosterior` that gives `return_std`, if any", default=None),
        ),
        Record("KernelRidgeClassifier", "Kernel ridge on classes", **_KERNEL_RIDGE, **CLASSES, **TEMPERATURE),
        Record(
            "InfiniteNetwork",
            "An ensemble of infinitely wide networks, trained by gradient descent",
            **INPUTS,
            **TARGETS,
            kernel_="The kernel that training follows",
            inputs_="The training inputs",
            coef_="The weights of the mean at infinite time: a row for each input, and a column for each output",
            flow_="Its `GradientFlow`",
        ),
        Record(
            "GradientFlow",
            "What training an infinitely wide network depends on",
            nngp="The NNGP kernel of the training inputs",
            ntk="The kernel that training follows, of the same inputs",
            targets="A row for each input, and a column for each output",
            noise="What is added to both diagonals",
        ),
        Record("HyperBFRegressor", "Radial units with learned centres and norm", **_HYPERBF, **TARGETS),
        Record("HyperBFClassifier", "HyperBF on classes", **_HYPERBF, **CLASSES, **TEMPERATURE),
        Record("BackpropRegressor", "A perceptron with hidden layers", **_BACKPROP, **TARGETS),
        Record("BackpropClassifier", "A perceptron on classes", **_BACKPROP, **CLASSES),
        Record(
            "Solution",
            "A fitted linear or kernel model",
            coef="A row for each feature or centre, and a column for each output",
            intercept="A constant for each output",
            alpha="The penalty",
            left_out="Its `LeftOut` scores",
            loss="The task's loss on those",
            solver="The method that found it",
            centers="The inputs in the kernel's sum, if it keeps them itself",
        ),
        Record(
            "ExactPosterior",
            "Kernel ridge on all its inputs, read as a Gaussian process",
            kernel="The kernel",
            inputs="The training inputs",
            ridge="The penalty over each one's weight",
            squared_amplitude="Each output's factor on the kernel",
            origin="What was taken from the inputs, if anything",
        ),
        Record(
            "SpanPosterior",
            "The same for ridge on features: the input itself, or k(x, centers) R",
            kernel="The kernel",
            centers="The centres, if any",
            packed="On and below its diagonal, the normal matrix of the rows (features - shift, 1). Above it, R",
            shift="What was taken from the features",
            alpha="The penalty",
            noise="Each output's noise variance",
            squared_amplitude="Each output's factor on the kernel",
        ),
        Record(
            "LeftOut",
            "Scores of training examples, each from a fit that saw neither it nor its group",
            rows="The examples' indices",
            scores="A row for each, and a column for each output",
            withheld=Field("How many more were left out, but taught the features and so judge nothing", default=0),
        ),
    ),
)
