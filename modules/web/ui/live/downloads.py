"""A file for the browser to save. `download` in connection.js is the other end."""

from urllib.parse import quote

from fastapi import Response


def as_download(content: str | bytes, name: str, media_type: str = "application/octet-stream") -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(
        content, media_type=media_type, headers={"Content-Disposition": disposition, "Cache-Control": "no-store"}
    )
