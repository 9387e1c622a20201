"""The image recipes."""

from hkm.schema.areas.common import NETWORK_MODEL
from hkm.schema.records import Area, Field, Record

AREA = Area(
    "Images",
    modules=("hkm.auto",),
    records=(
        Record(
            "ImageModel",
            "The fitted image recipe",
            intake="The `ImageIntake`",
            network="The `Network` that gives the features",
            least_crop=Field(
                "The least side of the training images' cropped copies, if the head has any", default=None
            ),
            drawn=Field("The `Network` before its second layers learned from labels, if they did", default=None),
            integers=Field("Whether its templates may be multiplied as 16-bit whole numbers", default=False),
            **NETWORK_MODEL,
        ),
        Record(
            "ImageIntake",
            "Images are resized, and each pixel's bands become (bands - offset) @ mixing",
            size="The height and width",
            offset="A number for each band",
            mixing="A matrix from bands to channels",
            range="The training images' `Range`",
            brightness=Field("If gain is ignored, the mean magnitude to which each band is first scaled", default=None),
            largest=Field("The height and width of the largest training image, if known", default=None),
        ),
        Record(
            "Range",
            "The types and values that the training images had",
            dtypes="The NumPy types' names",
            lowest="The lowest value",
            peak="The largest magnitude",
            faint_peak="That of an image among the faintest",
            least_deviations=Field("Each band's least standard deviation within an image, if known", default=None),
        ),
        Record(
            "BackboneModel",
            "The fitted image recipe with a pretrained backbone",
            intake="The `ImageIntake`",
            backbone="The `Backbone`",
            network="The `Network` whose features follow the backbone's, if any",
            size="The height and width at which that network sees images",
            gains="A factor for each of the backbone's stages, then for the network. 0 leaves one out",
            **NETWORK_MODEL,
        ),
        Record(
            "Backbone",
            "A pretrained model, whose weights are not in the file. It sees inputs @ mixing + offset",
            name="Its name or folder",
            fingerprint="A hash by which its weights are recognised",
            side="The side of the square images that it sees",
            mixing="A matrix from the intake's channels to its own",
            offset="A number for each of its channels",
            group="The group over which its features are averaged, if any",
            revision=Field("The commit of its Hugging Face repository, if it has one", default=None),
            precision=Field("float32, or bfloat16 on processors that are faster with it", default="float32"),
            finds_channels=Field("Whether its maps may have their channels last", default=False),
            identity=Field("A hash of its weights and its settings", default=None),
        ),
    ),
)
