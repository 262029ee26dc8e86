"""Refresh everything in the docs that comes from the code: the methods' keys, and the lists of tasks and flags.

Usage: python docs/tables.py. `generators/pages.py` says which parts of a page are rewritten.
"""

from generators import pages

if __name__ == "__main__":
    for path, text in pages.outdated():
        path.write_text(text, encoding="utf-8")
        print("Wrote", path.relative_to(pages.ROOT))
