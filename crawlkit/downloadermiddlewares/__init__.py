"""The built-in hooks between the engine and the download handlers."""
