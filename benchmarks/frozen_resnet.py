"""A peer for labelled images: a frozen ResNet-18 at 224 px, under a logistic regression with a tuned penalty."""

import numpy as np
import torch
from patchcore import DEVIATION, MEAN, RESNET_18, resnet
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

SIDE, BATCH = 224, 16


def pixels(image):
    picture = Image.fromarray(np.squeeze(image)).convert("RGB").resize((SIDE, SIDE), Image.BICUBIC)
    return (np.asarray(picture, np.float32) / 255 - MEAN) / DEVIATION


def frozen_resnet():
    """A classifier of sequences of 8-bit images."""
    network = resnet(RESNET_18).eval().to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def features(images):
        batches = (np.stack([*map(pixels, images[at : at + BATCH])]) for at in range(0, len(images), BATCH))
        return np.vstack([network(torch.from_numpy(each).permute(0, 3, 1, 2))[1].flatten(1) for each in batches])

    head = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    return make_pipeline(FunctionTransformer(features), StandardScaler(), head)
