"""Files, and the resources of this machine."""
