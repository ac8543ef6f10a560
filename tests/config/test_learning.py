"""What `stella exec --learn` makes of a command's connections and lookups."""

from pathlib import Path

import pytest

from stella.config.learning import LearnedPolicy, PolicyDocument
from stella.config.loading import load_settings
from stella.config.settings import SandboxSettings
from stella.core.errors import UsageError
from stella.core.report import Connection, Denial


def lookup(name):
    return Denial("sendto", "127.0.0.53:53", "curl", name)


def written(learned, earlier=b""):
    return PolicyDocument(Path("policy.toml"), earlier).updated(learned, Path("/work"))


def test_what_is_learned_loads_as_a_policy_with_each_entry_once_and_in_order(root):
    reached = [("b.test", 443, "pip"), ("2001:db8::5", 80, None), ("b.test", 80, "pip")]
    connections = [Connection(*each, 1) for each in [*reached, ("b.test", 443, "git")]]
    denials = [lookup("z.test"), lookup("b.test"), Denial("connect", "/run/db", "psql")]
    given = SandboxSettings(allow_sockets=(Path('/run/a "b":c'),), expected_denials=("k.test",))

    (root / "policy.toml").write_bytes(written(LearnedPolicy.of(connections, denials, given)))

    assert load_settings(root, {"policy": root / "policy.toml"}, print).sandbox == SandboxSettings(
        allow_hosts=("[2001:db8::5]:80", "b.test:80", "b.test:443"),
        allow_sockets=given.allow_sockets,
        expected_denials=("/run/db", "k.test", "z.test"),
    )


def test_a_command_cannot_write_a_pattern_into_the_policy():
    names = ["*.example.com", "*", 'a"\nb', "a.test,b.test"]
    connections = [Connection(name, 443, "curl", 1) for name in names]

    learned = LearnedPolicy.of(connections, [*map(lookup, names)], SandboxSettings())

    assert written(learned) == b"[sandbox]\nallow_hosts = []\n"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_only_the_learned_lists_of_an_earlier_policy_change(newline):
    earlier = b"""# For the tests.
[sandbox]
fail_on_denial = true
allow_sockets = ["db.sock"]
allow_hosts = [
    "kept.test:443", # The mirror.
    "old.test:443",
]

[ledger]
track = false
""".replace(b"\n", newline)
    learned = LearnedPolicy(("kept.test:443", "new.test:80"), ("/work/db.sock",), ())

    assert written(learned, earlier) == earlier.replace(b"old.test:443", b"new.test:80")


@pytest.mark.parametrize(
    "earlier", [b"# Notes\nSome text", b"sandbox = 1", b"sandbox.allow_hosts = 1"]
)
def test_a_file_that_is_no_policy_is_not_taken_for_one(earlier):
    with pytest.raises(UsageError, match=r"policy\.toml is not"):
        PolicyDocument(Path("policy.toml"), earlier)
