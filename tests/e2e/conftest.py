"""Run end-to-end tests through the daemon as well as cold.

Those in `BOTH_PATHS` always do. With THROUGH_DAEMON=1, every test here has a daemon instead.
"""

import os
import sys

import pytest
from daemons import running_daemon

# They depend on what the daemon takes over from a caller, or keeps from one call to the next.
BOTH_PATHS = {
    "test_stdio_the_whole_environment_and_the_exit_code_pass_through",
    "test_a_denial_is_shown_reported_and_stored",
    "test_sandbox_all_confines_bash_and_tells_the_model",
    "test_pass_env_hands_a_secret_to_a_tool",
    "test_a_report_goes_to_a_new_folder_or_in_its_turn_to_a_log",
    "test_a_timeout_is_124_and_leaves_nothing",
    "test_a_new_control_file_turns_0_into_1",
    "test_dev_stderr_works_when_it_is_a_file_outside",
    "test_a_network_socket_as_stdout_is_refused_and_a_local_pair_is_not",
    "test_a_call_is_a_run_of_its_own",
    "test_exec_hides_keys_and_secret_variables",
    "test_a_summary_is_appended_and_a_commands_text_stays_text",
    "test_git_clean_works_and_the_hints_own_command_takes_it_back",
}
# They are about a process that the daemon replaces: what it imports, and what its death leaves.
COLD_ONLY = {
    "test_the_quick_commands_load_no_heavy_library",
    "test_the_next_command_records_what_a_killed_one_changed",
    "test_a_session_that_was_open_already_finds_the_killed_run",
}
IS_FOR_ALL = bool(os.environ.get("THROUGH_DAEMON"))


def pytest_generate_tests(metafunc):
    if metafunc.function.__name__ in BOTH_PATHS and sys.platform == "linux" and not IS_FOR_ALL:
        metafunc.parametrize("call_path", ["cold", "daemon"], indirect=True)


@pytest.fixture(autouse=True)
def call_path(request, user_scope):
    has_own = request.path.name.startswith("test_daemon") or "root" not in request.fixturenames
    is_switched = IS_FOR_ALL and not has_own and request.function.__name__ not in COLD_ONLY
    if getattr(request, "param", "daemon" if is_switched else "cold") == "cold":
        yield
        return
    with running_daemon(request.getfixturevalue("root")) as daemon:
        yield
        if request.function.__name__ in BOTH_PATHS:
            assert daemon.status().served, daemon.status()
