"""The built-in spider middlewares, which stand between the engine and the callbacks."""
