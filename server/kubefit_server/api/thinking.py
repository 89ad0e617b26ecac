"""The switch for a model's reasoning, in each of the spellings that clients use."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from kubefit_core.http.errors import invalid, unsupported
from kubefit_server.api.body import Body, without_nulls

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# kubefit or Jinja sets these variables of a template, so a client may not.
_RESERVED_VARIABLES = {
    "messages",
    "tools",
    "add_generation_prompt",
    "bos_token",
    "eos_token",
    "self",
}


class Reasoning(Body):
    effort: Effort | None = None
    enabled: bool | None = None

    refused: ClassVar = {"max_tokens": (), "exclude": (False,)}
    advice: ClassVar = "`reasoning` takes only `effort` and `enabled`."


class Thinking(Body):
    type: Literal["enabled", "adaptive", "disabled"]

    refused: ClassVar = {"budget_tokens": ()}
    advice: ClassVar = "`thinking` takes only `type`."


class ThinkingFields(Body):
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    think: bool | Effort | None = None
    thinking: bool | Thinking | None = None
    enable_thinking: bool | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)

    def template_variables(self) -> dict[str, Any]:
        """Turns whichever switches were sent into the variables that chat templates read."""
        if reserved := sorted(_RESERVED_VARIABLES & self.chat_template_kwargs.keys()):
            raise unsupported(f"chat_template_kwargs.{reserved[0]}")
        thinking = self.thinking
        if isinstance(thinking, Thinking):
            thinking = thinking.type != "disabled"
        switches = without_nulls(
            {
                "reasoning_effort": self.reasoning_effort,
                "reasoning.effort": self.reasoning.effort,
                "reasoning.enabled": self.reasoning.enabled,
                "think": self.think,
                "thinking": thinking,
                "enable_thinking": self.enable_thinking,
            }
        )
        off = [name for name, value in switches.items() if value in (False, "none")]
        on = [name for name in switches if name not in off]
        if on and off:
            message = f"`{on[0]}` turns thinking on, and `{off[0]}` turns it off. Send only one."
            raise invalid(message, off[0])
        variables: dict[str, Any] = {}
        if off:
            # gpt-oss cannot stop thinking, so it is asked to think as little as it can.
            variables = {"enable_thinking": False, "reasoning_effort": "low"}
        elif on:
            variables = {"enable_thinking": True}
            if efforts := [value for value in switches.values() if isinstance(value, str)]:
                variables["reasoning_effort"] = efforts[0]
        variables |= self.chat_template_kwargs
        if "enable_thinking" in variables:
            # DeepSeek's and Granite's templates have this name for the switch.
            variables.setdefault("thinking", variables["enable_thinking"])
        return variables
