"""The interactive viewer: its JavaScript, the payloads that it reads, and its two hosts, a widget and a page."""
