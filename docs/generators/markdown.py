"""The pieces of Markdown that generated text is made of."""

import textwrap

LONG = 25  # rows, past which a table is folded away


def code(*values):
    return ", ".join(f"`{value}`" for value in values)


def paragraph(text):
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def shell(*lines):
    return "\n".join(["```sh", *lines, "```"])


def table(header, *rows):
    lines = [[str(cell).replace("|", r"\|") for cell in row] for row in (header, ["---"] * len(header), *rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def folded(title, header, *rows):
    """A table that, if it is long, the reader opens with a click."""
    if len(rows) <= LONG:
        return table(header, *rows)
    return f"<details>\n<summary>{title} ({len(rows)} rows)</summary>\n\n{table(header, *rows)}\n\n</details>"
