# Longtalk saves your settings here as you change them, and keeps your comments.
# Whatever is not listed has its default; docs/settings.md describes them all.
