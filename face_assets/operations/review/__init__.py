"""The logic of the review app: the edited dataset, its questions, and browsing it."""
