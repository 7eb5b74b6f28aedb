"""Commands for buildkit's maintainers. They are not part of the wheel."""
