"""What may be read, written, watched and reached. Other packages enforce what this one decides."""

from stella.policy.control_files import ControlPaths, steps_to
from stella.policy.credentials import CREDENTIAL_VARIABLES, credentials_in
from stella.policy.globs import Globs
from stella.policy.network import NetworkPolicy
from stella.policy.paths import PathPolicy, absent_path_notices, is_internal, is_store_file
from stella.policy.watch import FolderRules, UsedFiles, WatchRules

__all__ = [
    "CREDENTIAL_VARIABLES",
    "ControlPaths",
    "FolderRules",
    "Globs",
    "NetworkPolicy",
    "PathPolicy",
    "UsedFiles",
    "WatchRules",
    "absent_path_notices",
    "credentials_in",
    "is_internal",
    "is_store_file",
    "steps_to",
]
