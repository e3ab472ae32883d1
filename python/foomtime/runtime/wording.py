"""Everything that the runtime says to a model, apart from the schema layer's hints."""

CALL = "Call one of the program's methods by name."
INSPECT = "Get a method's description and the JSON Schema of its arguments."
RETURN_VALUE = "Give your final answer. This ends the task."
RETURN_NOTHING = "Say that the task is done. This ends it."
RETURN_IN_SESSION = "End the current task, in the way that its message asks."
THROW = "Give up on the task because it cannot be done, and say why."

ANNOUNCED = "Methods that you can call with foom_call (foom_inspect gives their arguments):"
SNIPPETS = "Tools:"
GUIDELINES = "Guidelines:"

END_VALUE = (
    "Give your final answer by calling foom_return, on its own, once you have the results "
    "that you need. Plain text is not read as an answer."
)
END_DO = "When the task is done, call foom_return with no arguments."
END_PROSE_IN_SESSION = "Answer this in plain text, without foom_return."
VALUE_SCHEMA = "Its arguments must match this JSON Schema: {schema}"

RETURNED = "Accepted."
THROWN = "The task was given up."
NOT_RUN = "Not run: the turn ended first."
FAILED = "The call failed, and the turn ended."
INTERRUPTED = "The call was interrupted. It may or may not have taken effect."
REMOVED = "Not run: the application removed this call."
ANSWER_REMOVED = "The application did not accept that answer. Give another."
ADDED = "The application also called {name} with {arguments}. Result: {content}"
TOOL_FAILED = "The call failed."

BAD_ARGUMENTS = "{name} was not run. {hint}"
BAD_RETURN = "The answer was not accepted. {hint}"
UNKNOWN_TOOL = "There is no tool {name!r}.{suggestion} Tools: {known}."
UNKNOWN_METHOD = "There is no method {name!r}.{suggestion}"
USE_CALL = "{name} is a method, not a tool: call it with foom_call."
CUT_OFF = "Your reply was cut off at the token limit, so nothing was run. Send a shorter one."
RETURN_AGAIN = (
    "Not accepted: you wrote this before you had the results of your other calls. "
    "Read them, then call foom_return again."
)
RETURN_ONCE = "Not accepted: your reply held different answers. Call foom_return once."
MISSING_RETURN = "You have not called foom_return. {ending}"
MISSING_TEXT = "Give your answer in plain text."

ASK_AGENT = "Give the agent {name} a task, and get its answer."
EMPTY_INPUT = "The input is empty. Say what the agent should do."
RECALLED = "Earlier in this conversation:\n{text}\n\nThe new message follows."
