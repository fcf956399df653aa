"""The published dataset: identities, corrections, the manifest, the report and exports."""
