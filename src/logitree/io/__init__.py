"""Files: data to read, and saved fits."""
