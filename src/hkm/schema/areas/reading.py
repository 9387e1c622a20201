"""How files were read, and what `hkm.read` returns."""

from hkm.schema.records import Area, Field, Record

AREA = Area(
    "Reading",
    modules=("hkm.io.reading",),
    records=(
        Record(
            "Reading",
            "How a model's training files were read, so that later ones are read alike. None leaves a matter open",
            kind="The kind of data",
            classify="Whether the targets are classes",
            targets="The target columns' names",
            id="The column that names the rows",
            table="The `TableFormat`",
            channels="The number of bands or channels",
            channels_first="Whether arrays have them before the positions",
            nodata="The pixel value that marks a gap",
            alpha_is_band="Whether the band that a TIFF calls alpha holds measurements",
            columns="The channels' names, for recordings kept as tables",
            step="The time between such a table's rows",
            rate="The sample rate of sound",
            window="The length of a window, in samples",
            hop="The distance between windows, in samples",
            tags=Field("The tags' names, if the labels are tags", default=None),
        ),
        Record(
            "TableFormat",
            "How a table's cells were typed",
            kinds='"number", "date", "duration", "vector" or "text" for each column that held anything',
            header="Whether the first row names the columns",
            decimal="The decimal mark, where the columns agreed on one",
            day_first="Whether dates have the day before the month",
            keep_na='Whether words such as "NA" are labels, and not gaps',
            units="What was written after a column's numbers",
            marks=Field("The decimal mark of each column that showed one", default={}),
            separator=Field("The separator, if the file was text", default=None),
            total_is_label=Field('Whether a word such as "Total" stood among the data', default=False),
            legacy=Field("Whether one decimal mark serves all columns, and Parquet has no pandas types", default=True),
        ),
    ),
)

DATA = Area(
    "Data",
    modules=("hkm.io.reading",),
    in_model_files=False,
    records=(
        Record(
            "ReadData",
            "The result of `hkm.read`",
            X="The inputs",
            y="The targets, if the files have any",
            names="Each item's file, row or id",
            named_by="Which of those the names are",
            reading="The `Reading`",
            groups="Each window's recording",
            starts="Each window's first sample",
            notes="What was assumed or left out",
        ),
        Record(
            "ImageFiles",
            "Images that are decoded when asked for",
            files=Field("An `ImageFile` for each", attribute="_files"),
            reading="The `Reading`",
        ),
        Record(
            "ImageFile",
            "One such image",
            path="Its absolute path",
            header="Its `ImageHeader`",
            channels_first="Whether the file has the bands before the positions",
            expected_bands=Field("The number of bands by which their axis is found, if known", default=None),
        ),
        Record(
            "ImageHeader",
            "An image's pixels as they are in its file",
            shape="The height, width and bands, with any alpha band",
            dtype="Their NumPy type",
            orientation="The EXIF orientation, from 1 to 8",
            alpha="Whether the last band is alpha",
            premultiplied="Whether the colours are already multiplied by it",
            alpha_in_doubt="Whether it may hold measurements",
            nodata="The value that marks a gap",
        ),
    ),
)
