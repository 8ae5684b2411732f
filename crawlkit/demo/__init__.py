"""A small tea shop, and a spider that crawls it."""
