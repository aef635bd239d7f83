"""The settings and the log of one `basicsr` command."""
