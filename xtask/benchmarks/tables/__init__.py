"""The tuning tables that come with the Python package."""
