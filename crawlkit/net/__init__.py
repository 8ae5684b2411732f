"""The HTTP/1.1 client. It deals in sockets and bytes, and knows no spider."""
