"""Export of a session as a standalone Python script."""
