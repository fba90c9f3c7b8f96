"""An agent with one tool, which answers in a fixed form. Run it twice, and the digests are equal.

pip install openai
reprise serve --model ibm-granite/granite-4.0-350m
python examples/python/agent.py http://127.0.0.1:8000/v1 "When is high tide in Brest?"
"""

import os
import sys
from typing import Any

import openai
from pydantic import BaseModel

HIGH_TIDES = {"Brest": "06:42", "Dover": "11:15"}
MOST_STEPS = 5


class Tide(BaseModel):
    """Get the time of the next high tide in a port."""

    port: str


class Answer(BaseModel):
    port: str
    time: str


def run(base_url: str, question: str) -> None:
    client = openai.OpenAI(base_url=base_url, api_key=os.environ.get("REPRISE_API_KEY", "unused"))
    model = client.models.list().data[0].id
    history: list[Any] = [{"role": "user", "content": question}]
    for step in range(MOST_STEPS):
        # Each step sends the whole history. The service computes only what it has not seen.
        response = client.responses.parse(
            model=model,
            input=history,
            tools=[openai.pydantic_function_tool(Tide, name="get_high_tide")],
            tool_choice="required" if step == 0 else "auto",
            text_format=Answer,
            temperature=0,
        )
        print("digest", (response.model_extra or {})["reprise"]["digest"])
        if response.output_parsed:
            print(response.output_parsed.model_dump_json())
            return
        history += response.output
        for call in response.output:
            if call.type == "function_call":
                time = HIGH_TIDES.get(Tide.model_validate_json(call.arguments).port, "unknown")
                history.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": time}
                )
    sys.exit(f"error: no answer after {MOST_STEPS} steps")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: agent.py BASE_URL QUESTION")
    try:
        run(sys.argv[1], sys.argv[2])
    except openai.OpenAIError as error:
        sys.exit(f"error: {error}")
