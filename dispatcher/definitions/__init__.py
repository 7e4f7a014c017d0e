"""Jobs, triggers and calendars as validated models, shared by the API, the file and HTTP."""
