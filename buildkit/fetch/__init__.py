"""Get sources: download, git, unpack, patch."""
