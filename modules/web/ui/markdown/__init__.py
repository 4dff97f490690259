"""The text of messages as HTML, in which whatever a model or a user wrote can only ever be text."""
