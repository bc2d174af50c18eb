"""The stored formats: headers, dead letters and topic names. Nothing here does I/O."""
