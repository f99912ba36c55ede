"""Preparing a TFDS data set from local images."""

import tensorflow_datasets as tfds


def prepare_tfds(name, folder, class_names, splits):
    """`splits` maps each split to (image, label) pairs; an image is an array or a path."""

    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=class_names)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(pairs) for split, pairs in splits.items()}

        def _generate_examples(self, pairs):
            return enumerate({"image": image, "label": label} for image, label in pairs)

    Builder.name = name
    builder = Builder(data_dir=folder)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3))
    return builder
