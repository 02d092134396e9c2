"""What a build or a profile reports, as JSON and as a page."""
