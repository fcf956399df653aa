"""What several stages share: project inputs, loaded models, and readers of stored data."""
