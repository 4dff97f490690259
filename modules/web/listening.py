"""Opens a port. It needs none of the web libraries, so a port in use is named before they are imported."""

import socket

from ..contracts.errors import BadInput


def listen(host: str, port: int, flag: str = "--listen-port") -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise BadInput(
            f"Cannot listen on {host}, port {port} ({cause}); Longtalk may be running already. "
            f"Close it, or choose another port with {flag}."
        ) from error
    # Connections inherit this. Without it, the second of two small messages waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
