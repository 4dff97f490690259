"""The address at which a character is downloaded as a PNG card."""

from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from ...config.paths import safe_stem
from ...contracts.errors import LongtalkError
from ...conversation.characters import Characters


def card_route(characters: Characters) -> APIRouter:
    router = APIRouter()

    @router.get("/characters/{character_id}/card.png")
    def card(character_id: str) -> Response:
        if not (character := characters.get(character_id)):
            return PlainTextResponse("This character has been deleted.", status_code=404)
        try:
            png = characters.export_png(character)
        except LongtalkError as error:
            return PlainTextResponse(f"{character.name} cannot be exported. {error}", status_code=422)
        disposition = f"attachment; filename*=UTF-8''{quote(safe_stem(character.name), safe='')}.png"
        return Response(
            png, media_type="image/png", headers={"Content-Disposition": disposition, "Cache-Control": "no-store"}
        )

    return router
