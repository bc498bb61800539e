import re
from importlib.resources import files

import pytest

SCRIPTS = {
    file.name: text
    for package in ("resultql.storage", "resultql.celery_integration")
    for file in files(package).joinpath("lua").iterdir()
    if (text := file.read_text(encoding="utf-8")).startswith("#!lua")
}


@pytest.mark.parametrize("name", sorted(SCRIPTS))
def test_a_script_opens_with_its_keys_arguments_and_reply(name):
    header = re.match(r"#!lua.*\n(--.*\n)+", SCRIPTS[name])[0]
    assert re.findall(r"^--   (\w+) ", header, re.MULTILINE) == ["KEYS", "ARGV", "reply"]
