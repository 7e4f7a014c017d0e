"""The app has no models. Django sends the signals of `migrate` only to apps with this module."""
