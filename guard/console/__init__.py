"""The archive of dead letters, with its notifications and pages. It needs the `console` extra."""
