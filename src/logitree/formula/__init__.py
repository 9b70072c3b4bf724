"""R's formula language."""
