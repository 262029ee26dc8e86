"""Where a plugin's package is from."""

import json
from importlib.metadata import PathDistribution

import pytest

from robustbench_rl.registry.packages import Release

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}
PAGES = "Project-URL: Issues, https://example.org/i\nProject-URL: Source Code, https://me:pw@example.org/src\n"


@pytest.mark.parametrize(
    ("direct", "pages", "source"),
    [
        ({"url": "https://me:p@ss@example.org/x.git?token=1#y"} | GIT, PAGES, "git+https://example.org/x.git@abc"),
        ({"url": "ssh://git@example.org/x"} | GIT, "", "git+ssh://example.org/x@abc"),
        ({"url": "file:///home/me/x"} | GIT, "", None),
        ({"url": "file://host/home/me/x", "dir_info": {"editable": True}}, PAGES, "https://example.org/src"),
        ({"url": "https://example.org/x.whl?key=secret", "archive_info": {}}, "", "https://example.org/x.whl"),
        ({"url": "http://127.0.0.1:8000/x.whl"}, "Home-page: /home/me\n", None),
        ([], "Home-page: https://example.org\n", "https://example.org"),
        (None, PAGES, "https://example.org/src"),
    ],
)
def test_a_source_is_never_local_and_has_no_credentials(tmp_path, direct, pages, source):
    (tmp_path / "METADATA").write_text(f"Metadata-Version: 2.1\nName: x\nVersion: 1.2\n{pages}")
    if direct is not None:
        (tmp_path / "direct_url.json").write_text(json.dumps(direct))
    assert Release.of(PathDistribution(tmp_path)) == ("1.2", source)
