"""What users take away: the output folder, packages and exports."""
