"""The addresses at which cards and pictures come in, and a character leaves as a PNG card."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from fastapi import APIRouter, Request, Response, UploadFile
from starlette.concurrency import run_in_threadpool

from ....config.paths import safe_stem
from ....contracts.errors import BadInput, StorageError
from ....conversation.characters import Characters
from ..live.downloads import as_download
from .imports import Imports


def character_routes(characters: Characters, imports: Imports) -> APIRouter:
    router = APIRouter()

    @router.get("/characters/{character_id}/card.png")
    def card(character_id: str) -> Response:
        if not (character := characters.get(character_id)):
            raise BadInput("This character has been deleted.")
        return as_download(characters.export_png(character), f"{safe_stem(character.name)}.png", "image/png")

    @router.post("/characters/{character_id}/picture", status_code=204)
    async def set_picture(character_id: str, request: Request) -> None:
        if not (picture := await request.body()):
            raise BadInput("That file is empty; choose another picture.")
        await run_in_threadpool(characters.edit, character_id, lambda same: same, picture)

    @router.post("/imports")
    def import_files(files: list[UploadFile]) -> dict[str, str | None]:
        with tempfile.TemporaryDirectory() as folder:
            return {"character": imports.run(_save_side_by_side(files, Path(folder)))}

    return router


def _save_side_by_side(files: list[UploadFile], folder: Path) -> list[Path]:
    """A card finds its picture by its name. Only files of one name go into different folders."""
    seen, paths = Counter[str](), []
    for file in files:
        upload = Path(file.filename or "")
        name = ".".join(safe_stem(part) for part in (upload.stem, upload.suffix[1:]) if part) or "File"
        seen[name.casefold()] += 1
        paths.append(path := folder / str(seen[name.casefold()]) / name)
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
        except OSError as error:
            raise StorageError(
                f"{name} cannot be taken in ({error.strerror}); check that the disk has room."
            ) from error
    return paths
