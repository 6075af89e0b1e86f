"""Read files, directories and archives into records."""
