"""What each public function does to a project, apart from running Dagster."""
