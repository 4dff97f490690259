"""One file a loader, and the readers that they share."""
