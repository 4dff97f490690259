"""A searchable grid of the characters."""
