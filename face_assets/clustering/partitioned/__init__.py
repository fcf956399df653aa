"""Steps 6 and 7 on a collection of any size, in bounded memory and as independent tasks.

1. `canopies` joins the faces that are probably one person, by repeated approximate search.
2. `buckets` puts each canopy into a bucket of about 400 faces, with the canopies that resemble it.
3. `partitions` writes the buckets' embeddings to files of about 65,000 faces.
4. `tasks` runs search, merge and prune on one file, comparing only the clusters of one bucket.

After a small change, `updates` replaces the first two. Those only choose which faces are
compared: the rules that decide on identities are those of a small collection.
"""
