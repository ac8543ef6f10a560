"""Where a user's credentials usually are: keys, tokens, keyrings and saved logins.

The list is of places, so it holds on every platform and whether or not the file exists yet.
"""

import os
from collections.abc import Callable, Iterator

from stella.core.log import suppress
from stella.fs.paths import home_folder, lexists

# Folders of keys. A dotfiles manager such as Stow links the files in them one by one.
_KEY_FOLDERS = (".ssh", ".gnupg", ".aws", ".azure", ".kube")
# fmt: off
_IN_HOME = (
    *_KEY_FOLDERS,
    # Servers and databases.
    ".netrc", ".authinfo", ".git-credentials", ".pgpass", ".my.cnf", ".mylogin.cnf", ".vault-token",
    ".docker/config.json", ".oci", ".s3cfg", ".boto", ".terraformrc",
    ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".databrickscfg",
    # Package registries.
    ".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml",
    ".gem/credentials", ".m2/settings.xml", ".m2/settings-security.xml",
    ".gradle/gradle.properties", ".composer/auth.json", ".huggingface/token",
    # Keyrings, and browsers' profiles.
    ".password-store", ".pki", ".mozilla", ".thunderbird",
    "snap/firefox/common/.mozilla", "snap/chromium/common/chromium",
    ".var/app/org.mozilla.firefox", ".var/app/com.google.Chrome", ".var/app/org.chromium.Chromium",
    # Coding agents.
    ".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json",
    # Stella keeps no login, but a user may write a server's token here.
    ".stella/mcp.toml",
    # macOS.
    "Library/Keychains", "Library/Cookies", "Library/Safari", "Library/Containers/com.apple.Safari",
    "Library/Application Support/Firefox", "Library/Application Support/Google/Chrome",
    "Library/Application Support/Chromium", "Library/Application Support/BraveSoftware",
    "Library/Application Support/Microsoft Edge", "Library/Application Support/pypoetry/auth.toml",
)
# Each XDG variable, its default, and what is in that folder.
_IN_XDG_FOLDERS = (
    ("XDG_CONFIG_HOME", ".config", (
        "git/credentials", "gh/hosts.yml", "hub", "glab-cli/config.yml", "gcloud",
        "doctl/config.yaml", "containers/auth.json", "helm/registry/config.json",
        "rclone/rclone.conf", "sops/age", "op", "pypoetry/auth.toml", "composer/auth.json",
        "github-copilot", "mozilla", "google-chrome", "chromium", "BraveSoftware", "microsoft-edge",
    )),
    ("XDG_DATA_HOME", ".local/share", (
        "keyrings", "kwalletd", "python_keyring", "uv/credentials", "gem/credentials",
        "opencode/auth.json",
    )),
    ("XDG_CACHE_HOME", ".cache", ("huggingface/token", "huggingface/stored_tokens")),
)
# fmt: on
# Variables that move one of those, and what is below the path that they name. "" is all of it.
_MOVED_BY = {
    "AWS_SHARED_CREDENTIALS_FILE": ("",),
    "AZURE_CONFIG_DIR": ("",),
    "CARGO_HOME": ("credentials", "credentials.toml"),
    "CLAUDE_CONFIG_DIR": (".credentials.json", ".claude.json"),
    "CLOUDSDK_CONFIG": ("",),
    "CODEX_HOME": ("auth.json",),
    "DOCKER_CONFIG": ("config.json",),
    "GH_CONFIG_DIR": ("hosts.yml",),
    "GNUPGHOME": ("",),
    "GOOGLE_APPLICATION_CREDENTIALS": ("",),
    "HF_HOME": ("token", "stored_tokens"),
    "KUBECONFIG": ("",),
    "NETRC": ("",),
    "NPM_CONFIG_USERCONFIG": ("",),
    "PASSWORD_STORE_DIR": ("",),
    "PGPASSFILE": ("",),
    "STELLA_HOME": ("mcp.toml",),
}
# Every variable that says where one is.
CREDENTIAL_VARIABLES = frozenset(("HOME", *_MOVED_BY, *(each[0] for each in _IN_XDG_FOLDERS)))


def credential_paths() -> tuple[str, ...]:
    """The real paths of the usual credential files and folders. Most do not exist.

    Where one is a symlink, or is below one, the path is where that leads. One may be below another.
    """
    home, resolver = home_folder(), _Resolver()
    paths = [resolver.resolve(folder, name) for folder, name in _places(home)]
    for name in _KEY_FOLDERS if home else ():
        paths += _linked_files(resolver.resolve(home or "", name))
    # `/dev/null` switches a file off, and a path that holds the whole home folder is a mistake.
    too_wide = f"{home or ''}/"
    return tuple(
        path
        for path in dict.fromkeys(paths)
        if path not in ("/", os.devnull) and not too_wide.startswith(f"{path}/")
    )


def credential_names() -> tuple[str, ...]:
    """The same places as programs spell them, with no symlink below the home folder resolved."""
    return tuple(os.path.join(folder, name).rstrip("/") for folder, name in _places(home_folder()))


def credentials_in(root: str) -> Callable[[str], bool]:
    """A test of whether a path, relative to the real path `root`, is or is below a credential."""
    paths, prefix = credential_paths(), os.path.join(root, "")
    if prefix.startswith(tuple(f"{path}/" for path in paths)):
        return lambda _: True
    inside = tuple(f"{path[len(prefix) :]}/" for path in paths if path.startswith(prefix))
    if not inside:
        return lambda _: False
    # Most of a home folder's files are turned away by their first name alone.
    tops = frozenset(path.partition("/")[0] for path in inside)
    return lambda path: path.partition("/")[0] in tops and f"{path}/".startswith(inside)


def _places(home: str | None) -> Iterator[tuple[str, str]]:
    """Each as a real folder, and a path below it."""
    if home:
        yield from ((home, name) for name in _IN_HOME)
    for variable, default, names in _IN_XDG_FOLDERS:
        # Not every program honours the variable, so the default counts too.
        if home:
            yield from ((home, f"{default}/{name}") for name in names)
        for folder in _named_by(variable):
            yield from ((folder, name) for name in names)
    for variable, below in _MOVED_BY.items():
        for folder in _named_by(variable):
            yield from ((folder, name) for name in below)


def _named_by(variable: str) -> list[str]:
    """A relative path depends on where its program runs, and so names no one place."""
    value = os.environ.get(variable)
    if not value:
        return []
    paths = value.split(os.pathsep) if variable == "KUBECONFIG" else [value]
    return [os.path.realpath(x) for x in map(os.path.expanduser, paths) if os.path.isabs(x)]


def _linked_files(folder: str) -> list[str]:
    if lexists(folder):
        with suppress(OSError), os.scandir(folder) as entries:
            links = [each.path for each in entries if each.is_symlink()]
            return [os.path.realpath(link) for link in links if os.path.isfile(link)]
    return []


class _Resolver:
    """`os.path.realpath` for many paths, most of them missing: several times faster."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, bool]] = {}

    def resolve(self, folder: str, below: str) -> str:
        while below:
            name, _, below = below.partition("/")
            path = f"{folder.rstrip('/')}/{name}"
            if path not in self._known:
                exists = lexists(path)
                is_link = exists and os.path.islink(path)
                self._known[path] = os.path.realpath(path) if is_link else path, exists
            folder, exists = self._known[path]
            if below and not exists:
                return f"{folder}/{below}"
        return folder
