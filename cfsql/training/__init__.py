"""From a source to a published model: training, updating and forgetting.

`TrainingRun` in train.py is the driver. Each step takes the result of the one before:

    interactions.stage_sources   Sources -> InteractionMetadata: a weighted row for each event
    dataset.build_dataset        -> a context with `ratings`: a row for each user and item, indexed
    fitting.fit_algorithm        -> FitResult: the algorithm's tables
    fitting.finalize_model       -> Manifest, after the cold start and the shortlists
    publish.publish_model        runs the guard, and replaces the previous model atomically

spark.py runs the first three steps on a cluster. update.py and forget.py start from the events of
a published model (revision.py), and run the others.
"""
