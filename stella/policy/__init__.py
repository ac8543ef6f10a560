"""What may be read, written, watched and reached. Other packages enforce what this one decides."""

from stella.policy.control_files import ControlPaths, steps_to
from stella.policy.credentials import credentials_in
from stella.policy.env_files import is_env_name, is_template_name
from stella.policy.globs import Globs
from stella.policy.network import NetworkPolicy
from stella.policy.paths import PathPolicy, is_internal, is_store_file
from stella.policy.reads import DeniedPaths, absent_path_notices
from stella.policy.watch import FolderRules, UsedFiles, WatchRules

__all__ = [
    "ControlPaths",
    "DeniedPaths",
    "FolderRules",
    "Globs",
    "NetworkPolicy",
    "PathPolicy",
    "UsedFiles",
    "WatchRules",
    "absent_path_notices",
    "credentials_in",
    "is_env_name",
    "is_internal",
    "is_store_file",
    "is_template_name",
    "steps_to",
]
