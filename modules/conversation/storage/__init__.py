"""The SQLite database of chats, drafts and Notebook pages, with its search, erasure, backups and recovery."""
