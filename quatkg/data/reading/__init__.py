"""From bytes to typed columns and back. Nothing here knows of facts or series."""
