"""Sources of images, decoding, augmentation, evaluation views and the tf.data pipelines."""
