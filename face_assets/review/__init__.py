"""The review app's web layer. It calls the API only."""
