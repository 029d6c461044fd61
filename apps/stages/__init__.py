"""What `apps/pipeline.py` keeps of its stages, and how.

`hashes` names each stage's folder by its inputs, and `folders` links to the one in use. `trial` is the last stage.
`products` tells other commands what a finished pipeline made, and `scores` sums it up for people.

This package may import what `headway.apps` may, and `apps/pipeline_file.py`.
"""
