"""Refresh everything in the README and the docs that comes from the code, the zoo or the published results.

Usage: python docs/tables.py. `generators/pages.py` says which parts of a page are rewritten.
"""

from generators import pages

if __name__ == "__main__":
    for path, text in pages.outdated():
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        print("Removed" if text is None else "Wrote", path.relative_to(pages.ROOT))
