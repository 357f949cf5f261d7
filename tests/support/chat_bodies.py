"""Requests and templates that show how an engine rewrites a chat before it applies a template."""

CALL = {"id": "c", "type": "function", "function": {"name": "sum", "arguments": '{"a": 1}'}}
PARTS = [{"type": "text", "text": text} for text in ("one", "", "two")]
QUESTION = [{"role": "user", "content": "Why?"}]
BEGUN = [*QUESTION, {"role": "assistant", "content": "Because"}]
TOOLS = [
    {"function": {"parameters": {"type": "object"}, "name": "sum", "x": 1}, "type": "function"},
    {"type": "function", "function": {"name": "f", "description": "d", "strict": True}},
    {"type": "function", "function": {"name": "g", "strict": None}, "defer_loading": True},
]
BODIES = [
    {
        "messages": [
            {"role": "system", "content": "x-anthropic-billing-header: cch=1\nBe brief."},
            {"role": "developer", "content": PARTS},
            {"role": "user", "content": PARTS, "name": "ann"},
            {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning": "hm"},
            {"role": "tool", "content": PARTS, "tool_call_id": "c"},
            {"role": "assistant", "content": None, "refusal": "No.", "reasoning_content": None},
            {"role": "user", "content": "go on"},
        ],
        "tools": TOOLS,
        "chat_template_kwargs": {"mood": "calm"},
    },
    {"messages": QUESTION, "tools": TOOLS, "tool_choice": "none"},
    {
        "messages": QUESTION,
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "f"}},
    },
    {"messages": QUESTION, "reasoning_effort": "none"},
    {
        "messages": QUESTION,
        "reasoning_effort": "low",
        "chat_template_kwargs": {"enable_thinking": 0},
    },
    {"messages": QUESTION, "add_special_tokens": True},
    {"messages": BEGUN},
    {"messages": BEGUN, "continue_final_message": True, "add_generation_prompt": False},
]

_TEMPLATE = """{{ tools | tojson }}{{ mood }}
{{ reasoning_effort }}/{{ enable_thinking }}/{{ thinking }}
{% for message in messages %}{{ message.role }} {{ message.name }} {{ message.tool_call_id }}:
{{ message.reasoning_content }}{% for call in message.tool_calls or [] %}
{{ call.function.arguments | tojson }}{% endfor %}CONTENT.{% endfor %}{{ add_generation_prompt }}"""
_CONTENTS = {
    "text": "{{ message.content }}",
    "lines": "{% for line in (message.content | string).splitlines() %}{{ line }}{% endfor %}",
    "parts": """{% if message.content is string %}{{ message.content }}
{% else %}{% for part in message.content %}<{{ part.text }}>{% endfor %}{% endif %}""",
    "names media": "{# no image #}{{ message.content }}",
}
TEMPLATES = {name: _TEMPLATE.replace("CONTENT", content) for name, content in _CONTENTS.items()}
