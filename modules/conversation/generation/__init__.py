"""From a prompt to a reply, through the extensions' hooks, and into the store."""
