"""What every stage uses: processes, the cache, progress, and the rules for users' files."""
