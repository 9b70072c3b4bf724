"""Everything that touches R: the bridge to it, exported scripts, and verification."""
