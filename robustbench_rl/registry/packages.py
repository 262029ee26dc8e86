"""What an installed package says of itself: its version, and where others can get it."""

import json
from contextlib import suppress
from importlib.metadata import Distribution
from typing import NamedTuple
from urllib.parse import urlsplit

_SCHEMES = ("https", "http", "ssh", "git")
_PROJECT_URLS = ("source", "sourcecode", "repository", "github", "homepage")


class Release(NamedTuple):
    version: str | None = None
    source: str | None = None

    @classmethod
    def of(cls, package: Distribution) -> "Release":
        """The source is the commit that was installed, or else the project's own page, or else the archive."""
        commit, archive = None, None
        with suppress(ValueError, LookupError, TypeError):  # an installer wrote it, and it may be absent
            direct = json.loads(package.read_text("direct_url.json") or "")
            archive = _public(direct["url"])
            commit = archive and "{vcs}+{0}@{commit_id}".format(archive, **direct["vcs_info"])
        pages = {}
        for line in package.metadata.get_all("Project-URL") or ():
            name, _, url = line.partition(",")
            pages["".join(filter(str.isalpha, name.lower()))] = url
        urls = [*(pages.get(name) for name in _PROJECT_URLS), *package.metadata.get_all("Home-page", ())]
        return cls(package.version, commit or next(filter(None, map(_public, filter(None, urls))), archive))


def _public(url: str) -> str | None:
    """Without its user, password, query and fragment. None for a place on this machine."""
    with suppress(ValueError):
        parts = urlsplit(str(url).strip())
        host = parts.hostname or "localhost"
        if parts.scheme in _SCHEMES and host not in ("localhost", "::1") and not host.startswith("127."):
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return None
