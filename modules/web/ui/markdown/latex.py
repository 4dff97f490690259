"""From the LaTeX that models write, which is that of KaTeX and MathJax, to what math-core reads."""

import re

MACROS = {
    "mbox": r"\text{#1}",
    "hbox": r"\text{#1}",
    "pmb": r"\boldsymbol{#1}",
    "smash": "{#1}",
    "colorbox": r"\fbox{#2}",
    "substack": r"\begin{subarray}{c}#1\end{subarray}",
    "displaylines": r"\begin{gathered}#1\end{gathered}",
    **{name: rf"\operatorname{{{name}}}" for name in ("sech", "csch", "arccot", "arcsec", "arccsc", "sgn", "lcm")},
}

_TEXT = re.compile(r"(\\(?:text(?:bf|it|rm|tt|sf)?|mbox))\s*\{((?:\\.|[^\\{}])*)\}")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"(?<!\\)%(?! *[A-Za-z].*\n)": r"\\%",  # "50%" is no comment, which would hide the rest of the line
        r"\\\\\[-?[\d.]+ ?[a-z]{2}\]": r"\\\\ ",  # the gap between two rows
        r"\\(?:tiny|scriptsize|footnotesize|small|normalsize|[lL]arge|LARGE|[hH]uge|hfill)(?![a-zA-Z])": " ",
        r"@\{[^{}]*\}": "",  # the gap between two columns
        r"\\(begin|end)\{smallmatrix\}": r"\\\1{matrix}",
        r"\\(begin|end)\{align(?:ed)?at\*?\}(?:\{\d\})?": r"\\\1{aligned}",
        r"\\AA(?![a-zA-Z])": r"\\text{Å}",
        r"\\textdegree(?![a-zA-Z])": "°",
        r"\\euro(?![a-zA-Z])": "€",
        # Each formula is set alone, so each would be number 1.
        r"\\(begin|end)\{(?:align|flalign|eqnarray|split)\*?\}": r"\\\1{aligned}",
        r"\\(begin|end)\{(?:gather|multline)\*?\}": r"\\\1{gathered}",
        r"\\(?:begin|end)\{equation\*?\}|\\label\{[^{}]*\}|\\nonumber|\\notag": " ",
        r"\\tag\*?\{([^{}]*)\}": r"\\qquad\\text{(\1)}",
        r"\\(?:textcolor|color)\{[^{}]*\}": " ",  # no one colour can be read on both themes
    }.items()
]
_STRUCTURE = re.compile(r"\\(begin|end)\{([a-zA-Z*]+)\}|\\.|[&{}]", re.DOTALL)


def normalized(latex: str) -> str:
    latex = _TEXT.sub(_plain_text, latex)
    for pattern, replacement in _REWRITES:
        latex = pattern.sub(replacement, latex)
    separators = _outer_separators(latex)
    environment = "aligned" if "&" in separators else "gathered"
    return rf"\begin{{{environment}}}{latex}\end{{{environment}}}" if separators else latex


def finished_rows(unfinished: str) -> str:
    """A formula that is still being written, up to its last line break, with its environments closed."""
    written, environments = unfinished.rpartition("\\\\")[0], list[str]()
    for match in _STRUCTURE.finditer(written):
        if match[1] == "begin":
            environments.append(match[2])
        elif match[1] and environments:
            environments.pop()
    return written + "".join(rf"\end{{{name}}}" for name in reversed(environments))


def _plain_text(match: re.Match[str]) -> str:
    """Formulas within the text are moved out of it, and its other special characters are escaped."""
    command, pieces = match[1], re.split(r"(?<!\\)\$([^$]+)\$", match[2])
    escaped = (re.sub(r"(?<!\\)[_&#%$]", r"\\\g<0>", text).replace("^", r"\textasciicircum ") for text in pieces[::2])
    pieces[::2] = [f"{command}{{{text}}}" for text in escaped]
    return pieces[0] if len(pieces) == 1 else "{" + "".join(pieces) + "}"


def _outer_separators(latex: str) -> set[str]:
    """The `&` and line breaks that stand in no environment or group."""
    depth, found = 0, set()
    for match in _STRUCTURE.finditer(latex):
        mark = match[1] or match[0]
        depth += (mark in ("begin", "{")) - (mark in ("end", "}"))
        if depth == 0 and mark in ("&", "\\\\"):
            found.add(mark)
    return found
