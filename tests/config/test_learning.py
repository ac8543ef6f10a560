"""What `stella exec --learn` makes of a command's connections and lookups."""

from pathlib import Path

from stella.config.learning import LearnedPolicy
from stella.config.loading import load_settings
from stella.config.settings import SandboxSettings
from stella.core.report import Connection, Denial


def lookup(name):
    return Denial("sendto", "127.0.0.53:53", "curl", name)


def test_what_is_learned_loads_as_a_policy_with_each_entry_once_and_in_order(root):
    reached = [("b.test", 443, "pip"), ("2001:db8::5", 80, None), ("b.test", 80, "pip")]
    connections = [Connection(*each, 1) for each in [*reached, ("b.test", 443, "git")]]
    denials = [lookup("z.test"), lookup("b.test"), Denial("connect", "/run/db", "psql")]
    given = SandboxSettings(allow_sockets=(Path('/run/a "b":c'),), expected_denials=("k.test",))

    (root / "policy.toml").write_bytes(LearnedPolicy.of(connections, denials, given).to_toml())

    assert load_settings(root, {"policy": root / "policy.toml"}, print).sandbox == SandboxSettings(
        allow_hosts=("[2001:db8::5]:80", "b.test:80", "b.test:443"),
        allow_sockets=given.allow_sockets,
        expected_denials=("k.test", "z.test"),
    )


def test_a_command_cannot_write_a_pattern_into_the_policy():
    names = ["*.example.com", "*", 'a"\nb', "a.test,b.test"]
    connections = [Connection(name, 443, "curl", 1) for name in names]

    learned = LearnedPolicy.of(connections, map(lookup, names), SandboxSettings())

    assert learned.to_toml() == b"[sandbox]\nallow_hosts = []\n"
