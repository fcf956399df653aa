"""Label cleaning: which faces show the person of their label, or of their cluster.

The entry points are `labeled.clean_labels` and `unlabeled.refine_clusters`. `amc` holds the
published method. The modules beside it add its input features, the dominant cluster of each label,
the merging of labels, and the reassignment of mislabeled faces.
"""
