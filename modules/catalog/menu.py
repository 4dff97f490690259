"""`--model-menu`: a numbered list in the terminal."""

from .library import Library


def choose_model(library: Library) -> str | None:
    models = library.models()
    if not models:
        print(f"There are no models in {library.paths.models} yet. Download one from the Model tab.")
        return None
    numbered = {str(number): name for number, name in enumerate(models, start=1)}
    for number, name in numbered.items():
        print(f"{number:>3}. {name} ({library.summary(models[name])})")
    while True:
        try:
            answer = input(f"Which model? Type 1 to {len(models)}, or Enter for none: ").strip()
        except EOFError:
            return None
        if not answer or answer in numbered:
            return numbered.get(answer)
