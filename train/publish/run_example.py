"""The code on the card of a run's own chat model.

That model has its base's bare template, so the code spells out all that Headway adds. An export's template does that
itself, and `serving` writes the shorter code for its card.
"""

from headway.datamodules.schema import Message
from headway.datamodules.text.chat_format import ChatFormat
from headway.datamodules.text.prompts import REQUESTS, Prompt
from headway.models.loading.location import Notes, knows_plans
from headway.models.loading.trained_task import published_task


def run_example(info: Notes) -> str:
    """Write code that asks the model as training did: for a plan, if it learned to plan, and then for the reply."""
    learned_plans = knows_plans(info)
    tasks = ("plan", "reply") if learned_plans else ("reply",)
    acts = published_task(info).acts if learned_plans else {}
    # The notes hold a goal only if Headway wrote it, since a user's own may be as private as the dialogues.
    goal = info["goal"] or "GOAL"
    comment = "" if info["goal"] else "  # replace GOAL with the goal that training had"
    opening = [Message(role="user", content="Hello. Can we talk?")]
    if info.get("has_system_prompt"):
        opening.insert(0, Message(role="system", content="SYSTEM_PROMPT"))
        comment = "  # replace SYSTEM_PROMPT with the one that training had"
    shows_content = info.get("chat_format", {}).get("shows_content", False)
    chat = Prompt(tasks[0], goal, opening, acts=acts, own_prompt_alone=True, shows_content=shows_content).chat()
    answer_opening = stopping = ""
    thinks = False
    if "chat_format" in info:
        chat_format = ChatFormat(**info["chat_format"])
        chat = chat_format.fit(chat)
        thinks = chat_format.thinks and not learned_plans  # A plan is never preceded by a thought.
        if chat_format.answer_opening and not thinks:
            answer_opening = f" + {chat_format.answer_opening!r}"
        stopping = f", eos_token_id={chat_format.stop_token}"  # An adapter has no generation settings of its own.
    messages = "".join(f"    {message!r},\n" for message in chat)
    return f"""\
chat = [{comment}
{messages}]
for _ in {tasks!r}:
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking={thinks}, tokenize=False)
    inputs = tokenizer(text{answer_opening}, add_special_tokens=False, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens={1024 if thinks else 96}, do_sample=False{stopping})
    answer = tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    print(answer)
    chat += [{{"role": "assistant", "content": answer}}, {{"role": "user", "content": {REQUESTS["reply"]!r}}}]"""
