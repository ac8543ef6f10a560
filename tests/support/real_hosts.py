"""What real servers do as their window fills up, as behaviours for `ModelServer`."""

import json
from dataclasses import replace

from model_server import Fails, Says


def tokens(*parts):
    return len(json.dumps(parts, ensure_ascii=False)) // 4


def prompt_tokens(body):
    return tokens(*map(body.get, ("system", "instructions", "tools", "messages", "input")))


def llama3_template(tools, *messages):
    """It has the tools only if the last message is the user's."""
    return tokens(tools if messages[-1]["role"] == "user" else None, *messages)


def qwen_template(tools, *messages):
    """It has a reply's calls only if that has no text."""
    return tokens(tools, *(each["content"] or each for each in messages))


def ollama(window, template=tokens):
    """As its `chatPrompt`: the oldest messages go. If the last is too long alone, it is cut."""

    def behaviour(body, says):
        system, *messages = body["messages"]
        tools = body.get("tools")
        counts = [template(tools, system, *messages[at:]) for at in range(len(messages))]
        if counts[0] <= window:
            return replace(says, usage=(counts[0], 10, 0))
        count = next((each for each in counts if each <= window), window // 2 + 2)
        return Says("How can I help?", usage=(count, 10, 0))

    return behaviour


def llama_cpp(window, reply_tokens=400):
    """It refuses a prompt that does not fit, and cuts a reply that does not."""

    def behaviour(body, says):
        count = prompt_tokens(body)
        if count >= window:
            message = (
                f"request ({count} tokens) exceeds the available context size ({window} tokens), "
                "try increasing it"
            )
            error = {"code": 400, "message": message, "type": "exceed_context_size_error"}
            return Fails(400, {"error": error | {"n_prompt_tokens": count, "n_ctx": window}})
        if count + reply_tokens > window:
            return Says("I was about to", stop="limit", usage=(count, window - count, 0))
        return replace(says, usage=(count, reply_tokens, 0))

    return behaviour
