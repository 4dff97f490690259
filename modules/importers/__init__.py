"""Other programs' cards, chats, lorebooks, presets and settings, into Longtalk's own."""
