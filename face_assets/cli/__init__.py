"""The `face-assets` command: arguments, messages and exit statuses. It calls api.py only."""
