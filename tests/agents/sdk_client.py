"""Calls the gateway with a vendor's official SDK, and prints what the SDK made of each reply.

The arguments are an API, `whole` or `streamed`, and the names of the cases. Each case is one call, whose prompt is its name.
The SDKs of Anthropic and OpenAI are told to validate each reply against their types. Google's always does.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

api, mode, *cases = sys.argv[1:]
is_streamed = mode == "streamed"
schema = {"type": "object", "properties": {"command": {"type": "string"}}}


def messages(prompt):
    client = anthropic.Anthropic(max_retries=0, _strict_response_validation=True)
    request = {
        "model": "claude-opus-5-6",
        "max_tokens": 100,
        "messages": [{"role": "user", "content": prompt}],
        "tools": [{"name": "bash", "input_schema": schema}],
    }
    if is_streamed:
        with client.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**request)
    thinking, block = reply.content
    assert thinking.signature and reply.usage.output_tokens > 1
    return block.text if block.type == "text" else block.input["command"]


def responses(prompt):
    # The SDK's list of error codes lacks this one, which Codex expects from the real API.
    client = openai.OpenAI(max_retries=0, _strict_response_validation="context_length_exceeded" not in prompt)
    tools = [{"type": "function", "name": "bash", "parameters": schema}]
    request = {"model": "gpt-6.1-sol", "input": prompt, "tools": tools}
    if is_streamed:
        with client.responses.stream(**request) as stream:
            for event in stream:
                if event.type == "response.failed":
                    return f"error: {event.response.error.message}"
            reply = stream.get_final_response()
    else:
        reply = client.responses.create(**request)
    assert reply.usage.output_tokens > 1
    return reply.output_text or json.loads(reply.output[0].arguments)["command"]


def chat(prompt):
    client = openai.OpenAI(max_retries=0, _strict_response_validation=True)
    request = {
        "model": "gpt-4o",
        "messages": [{"role": "user", "content": prompt}],
        "tools": [{"type": "function", "function": {"name": "bash", "parameters": schema}}],
    }
    if is_streamed:
        with client.chat.completions.stream(**request) as stream:
            reply = stream.get_final_completion()
    else:
        reply = client.chat.completions.create(**request)
    message = reply.choices[0].message
    return message.content or json.loads(message.tool_calls[0].function.arguments)["command"]


def gemini(prompt):
    client = genai.Client(http_options={"base_url": os.environ["GOOGLE_GEMINI_BASE_URL"]})
    tools = [{"function_declarations": [{"name": "bash", "parameters_json_schema": schema}]}]
    request = {"model": "gemini-3.8-flash", "contents": prompt, "config": {"tools": tools}}
    if is_streamed:
        *_, reply = client.models.generate_content_stream(**request)
    else:
        reply = client.models.generate_content(**request)
    assert reply.usage_metadata.candidates_token_count > 1
    return reply.function_calls[0].args["command"] if reply.function_calls else reply.text


if api == "messages":
    import anthropic

    call, api_error, invalid_reply = messages, anthropic.APIStatusError, ()
elif api == "gemini":
    from google import genai

    call, api_error, invalid_reply = gemini, genai.errors.APIError, ()
else:
    import openai

    call, api_error = {"responses": responses, "chat": chat}[api], openai.APIError
    invalid_reply = (openai.APIResponseValidationError, openai.APIConnectionError)


def outcome(case):
    try:
        return call(case)
    except invalid_reply as error:
        raise AssertionError(case) from error
    except api_error as error:
        return f"error: {error.message}"


with ThreadPoolExecutor(16) as pool:
    print("outcomes:", json.dumps(list(pool.map(outcome, cases))))
