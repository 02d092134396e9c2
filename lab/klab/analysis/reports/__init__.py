"""What each command's report says, as a page."""
