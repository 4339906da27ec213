"""One adapter per foreign array library, imported when its arrays first appear."""
