"""The Adaptive Meta Cleaner (Zhang et al., ICCV 2021): signal or noise for each labeled face.

It trains on a source domain with known noise, and transfers to the target domain, which has
only pseudo-labels. In the order of the method:

    pseudo_labels       the largest connected component of each label
    noise_injection     the simulated source
    aligned_embeddings  the paper's input, relative to each label
    domains             the source and the target
    graphs              each label's 3-NN graph, and training batches
    gcn                 the cleaner C(θ)
    adapter             the threshold adapter T and its loss
    model               both networks, as one file
    meta_learning       the meta step, alternating with the adapter step
    predictions         the decision p > t
"""
