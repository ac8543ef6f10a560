"""The syntax of a host, and the settings that list hosts and sockets."""

import json
import re

import pytest

from stella import Session, UsageError
from stella.config.hosts import HostPattern
from stella.config.loading import load_settings


@pytest.mark.parametrize(
    ("text", "host", "ports"),
    [
        ("mirror.example.com", "mirror.example.com", (80, 443)),
        ("Mirror.Example.COM.:8443", "mirror.example.com", (8443,)),
        ("*.example.com", "*.example.com", (80, 443)),
        ("my_db:5432", "my_db", (5432,)),
        ("10.0.0.5:5432", "10.0.0.5", (5432,)),
        ("[2001:DB8:0::5]:1", "2001:db8::5", (1,)),
        ("[::ffff:10.0.0.5]:65535", "10.0.0.5", (65535,)),
        ("LOCALHOST:5432", "localhost", (5432,)),
    ],
)
def test_a_host_has_one_spelling(text, host, ports):
    pattern = HostPattern.parse_allowed(text)

    assert (pattern.host, pattern.ports) == (host, ports)


@pytest.mark.parametrize(
    ("host", "is_covered"),
    [
        ("a.example.com", True),
        ("a.b.example.com", True),
        ("example.com", False),
        ("badexample.com", False),
        ("a.example.com.test", False),
    ],
)
def test_a_wildcard_covers_only_the_names_below_it(host, is_covered):
    assert HostPattern.parse("*.example.com").matches(host) == is_covered


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("*", "a bare * would match every host"),
        ("*:443", "a bare * would match every host"),
        ("*example.com", "only for the first labels"),
        ("a.*.example.com", "only for the first labels"),
        ("https://example.com", "no scheme"),
        ("10.0.0.0/8", "or mask"),
        ("example.com:", "port must be a number"),
        ("example.com:0", "port must be a number"),
        ("example.com:65536", "port must be a number"),
        ("example.com:https", "port must be a number"),
        ("bücher.example.com", "xn--"),
        ("a..example.com", "neither a host name nor"),
        ("a\x1b.example.com", "neither a host name nor"),
        ("a.example.com b.example.com", "neither a host name nor"),
        ("127.1:80", "neither a host name nor"),
        ("*.10.0.0.5:80", "neither a host name nor"),
        ("10.0.0.5", "needs its port, as in 10.0.0.5:5432"),
        ("::1", "needs its port, as in [::1]:5432"),
        ("::1:80", "needs its port, as in [::1]:80"),
        ("2001:db8::80", "needs its port, as in [2001:db8::80]:5432"),
        ("localhost", "needs its port"),
    ],
)
def test_a_malformed_host_is_refused_with_its_cause(root, text, cause):
    with pytest.raises(UsageError, match=f"^--allow-host cannot be .*{re.escape(cause)}") as raised:
        Session(root, allow_host=["example.com", text])

    assert str(raised.value).isprintable()


def test_a_malformed_host_is_traced_to_its_file_or_variable(root, monkeypatch):
    monkeypatch.setenv("STELLA_EXPECT_DENIAL", "localhost,*")
    with pytest.raises(UsageError, match=r"^STELLA_EXPECT_DENIAL cannot be '\*'"):
        load_settings(root, {}, print)

    (root / "stella.toml").write_text("[sandbox]\nallow_hosts = ['*']")
    with pytest.raises(UsageError, match=r"stella.toml: \[sandbox\] allow_hosts cannot be '\*'"):
        load_settings(root, {}, print)


def test_the_lists_come_from_flags_and_variables(cli, root, monkeypatch):
    (root / "link").symlink_to("real")
    monkeypatch.setenv("STELLA_EXPECT_DENIAL", "localhost, 192.0.2.7")
    flags = ["--allow-host", "a.test,b.test:1", "--allow-host", "c.test", "--allow-socket", "link"]

    done = cli("--output-format", "json", "doctor", *flags)

    sandbox = json.loads(done.stdout)["settings"]["sandbox"]
    assert sandbox["allow_hosts"] == ["a.test", "b.test:1", "c.test"]
    assert sandbox["allow_sockets"] == [str(root / "real")]
    assert sandbox["expected_denials"] == ["localhost", "192.0.2.7"]


@pytest.mark.parametrize(
    ("project", "in_force"),
    [
        ("['a.test']", ("a.test",)),
        ("[]", ("a.test", "b.test")),
        ("['c.test']", ("a.test", "b.test")),
    ],
)
def test_a_project_may_shorten_the_list_but_not_lift_it(root, user_scope, project, in_force):
    (user_scope / "stella.toml").write_text("[sandbox]\nallow_hosts = ['a.test', 'b.test']")
    (root / "stella.toml").write_text(f"[sandbox]\nallow_hosts = {project}")

    assert load_settings(root, {}, print).sandbox.allow_hosts == in_force
