"""The documented limits. Input past one is refused at once, with a message that names it."""

MAX_FILE_BYTES = 64 << 30
# Of each side of a diff, which is held in memory.
MAX_DIFF_BYTES = 2 << 30
MAX_SETTINGS_BYTES = 1 << 20
MAX_INPUT_DEPTH = 64
MAX_OUTPUT_BYTES = 64 << 10
# Of a command's output. It leaves room for the notes that follow.
COMMAND_OUTPUT_BYTES = MAX_OUTPUT_BYTES - 2048
MAX_TIMEOUT_MS = 600_000
MAX_TASK_BYTES = 16 << 20
# Of a tool's input on stdin, and of a scripted model's file.
MAX_JSON_BYTES = 256 << 20
MAX_MCP_MESSAGE_BYTES = 64 << 20
