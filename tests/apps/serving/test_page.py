"""The chat page in Chromium, as a new user meets it."""

import asyncio
import itertools
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from headway.agents.backends.base import BackendOptions
from headway.agents.settings import VARIANTS
from headway.apps.server import build_app
from headway.apps.serving.page import ChatPage
from support.browser import PATIENCE, chromium
from support.commands import free_port
from support.serving import quick_assistant, served

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
COMPLETIONS = "**/v1/chat/completions"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request to another place fails the test."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 700}), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda asked: urlsplit(asked.url).hostname == "127.0.0.1" or faults.append(asked.url))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    page.close()
    assert not faults


@pytest.fixture
def server(endpoint, tiny, tmp_path):
    """Starts, stops and restarts a server on one port. By default its agent only replies."""
    port = free_port()
    with ExitStack() as running:

        def start(name=None, key="", state_map=None, parts=VARIANTS["prompted"], **options):
            running.close()
            options |= {"parts": parts, "options": BackendOptions(retries=0)}
            server.assistant = running.enter_context(quick_assistant(endpoint, tiny, tmp_path, **options))
            chat_page = ChatPage(server.assistant, user=name)
            chat_page._map = state_map
            return running.enter_context(served(build_app(server.assistant, key, 8, chat_page), port))

        server = SimpleNamespace(start=start, stop=running.close, file=tmp_path / "memory.db")
        yield server


def visit(page, url):
    page.goto(url)
    expect(page.locator("#welcome:visible, #messages li").first).to_be_visible()


def submit(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def talk(page, *texts):
    for text in texts:
        count = page.locator("#messages li").count()
        submit(page, text)
        expect(page.locator("#messages li")).to_have_count(count + 2)


def shown(page):
    return page.locator("#messages .text").all_text_contents()


def stored(server, user="user"):
    store = server.assistant.conversations.store
    return [[said.content for said in store.export(user, name).messages] for name, *_ in store.conversations(user)]


@contextmanager
def holding(endpoint, answer=None):
    """The model answers only when the block ends."""
    released = threading.Event()
    endpoint.script = lambda *_: answer if released.wait(60) else ""
    yield
    released.set()


def test_a_reload_or_a_restart_brings_back_the_conversation_and_its_curve(page, server):
    url = server.start(steered=True, memory=server.file)
    visit(page, url)
    talk(page, "It is late.", "It is broken.", "Thanks.")
    messages = shown(page)
    for come_back in (page.reload, lambda: visit(page, server.start(steered=True, memory=server.file))):
        come_back()
        expect(page.locator("#messages .text")).to_have_text(messages)
        expect(page.locator("#messages .value")).to_have_text(["40%", "40%", "10%", "10%", "20%", "20%"])
        expect(page.locator("#curve .point")).to_have_count(6)
    assert server.assistant.conversations.store.users() == {"user": 6}


def test_a_named_user_sees_their_stored_messages_and_whose_they_are(page, server):
    url = server.start(name="ann", memory=server.file)
    reply = server.assistant.reply("From the terminal.", "ann").reply
    server.assistant.reply("Not for Ann.", "bob")
    visit(page, url)
    assert shown(page) == ["From the terminal.", reply] and page.input_value("#user") == "ann"
    assert page.request.get(f"{url}/page/conversations?user=bob").status == 403


def test_conversations_are_started_resumed_and_deleted_by_keyboard(page, server):
    visit(page, server.start())
    talk(page, "First.")
    page.press("#new", "Enter")
    expect(page.locator("#welcome")).to_be_visible()
    expect(page.locator("#text")).to_be_focused()
    talk(page, "Second.")
    expect(page.locator("#conversations span")).to_have_text(["Second.", "First."])
    page.focus("#new")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#messages .text").first).to_have_text("First.")
    page.get_by_label("Delete “First.”").press("Enter")
    expect(page.locator("#messages .text").first).to_have_text("Second.")
    assert stored(server) == [shown(page)]
    page.fill("#user", "bob")
    page.press("#user", "Enter")
    expect(page.locator("#conversations li")).to_have_count(0)


def test_one_users_words_are_not_left_on_the_page_for_the_next(page, server, endpoint):
    def talk_as(name):
        page.fill("#user", name)
        page.press("#user", "Enter")

    visit(page, server.start())
    talk(page, "A zebra.")
    with holding(endpoint, (400, b"no")):
        submit(page, "A lion.")
        page.fill("#text", "A draft.")
        talk_as("bob")
    expect(page.locator("#fault")).to_contain_text("from user got no reply")
    expect(page.locator("#text")).to_have_value("")
    talk_as("user")
    expect(page.locator("#text")).to_have_value("A lion.\nA draft.")
    expect(page.locator("#messages li")).to_have_count(2)
    server.stop()
    talk_as("bob")
    expect(page.locator("#fault")).not_to_be_empty()
    assert "zebra" not in page.text_content("body")


def test_shift_enter_and_pasting_make_one_message_of_several_lines(page, server):
    visit(page, server.start())
    page.keyboard.type("One")
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text("Two\nThree")
    page.keyboard.press("Enter")
    expect(page.locator("#messages li")).to_have_count(2)
    assert page.inner_text("#messages .text") == stored(server)[0][0] == "One\nTwo\nThree"


def test_a_failure_gives_a_plain_error_and_keeps_all_that_was_typed(page, server, endpoint):
    visit(page, server.start())
    with holding(endpoint):
        submit(page, "Hello.")
        page.keyboard.type("Typed meanwhile.")
    expect(page.locator("#messages li")).to_have_count(2)
    assert page.input_value("#text") == "Typed meanwhile."
    with holding(endpoint, answer=(400, b"no")):
        page.keyboard.press("Enter")
        page.keyboard.type("And more.")
    expect(page.locator("#fault")).to_contain_text("The model gave no reply")
    assert page.input_value("#text") == "Typed meanwhile.\nAnd more."
    server.stop()
    page.keyboard.press("Enter")
    expect(page.locator("#fault")).to_contain_text("The server cannot be reached")
    assert page.input_value("#text") == "Typed meanwhile.\nAnd more." and len(shown(page)) == 2


def test_after_a_lost_response_or_a_restart_the_page_and_the_store_agree(page, server):
    visit(page, server.start())
    page.route(COMPLETIONS, lambda route: route.fetch() and route.abort(), times=1)
    page.route("**/page/conversation?*", lambda route: route.abort(), times=1)
    submit(page, "Hello.")
    expect(page.locator("#fault")).to_contain_text("still in the box")
    assert len(stored(server)[0]) == 2
    page.keyboard.press("Enter")
    expect(page.locator("#messages li")).to_have_count(2)
    page.route(COMPLETIONS, lambda route: route.fetch() and route.abort(), times=1)
    talk(page, "Hello.")
    assert stored(server) == [shown(page)] and not page.input_value("#text") and not page.inner_text("#fault")

    server.start()
    submit(page, "Still there?")
    expect(page.locator("#fault")).to_contain_text("no longer has this conversation")
    assert not shown(page) and not stored(server) and page.input_value("#text") == "Still there?"


def test_sending_in_a_full_box_shows_the_message_a_wait_and_then_the_text_as_it_comes(page, server, endpoint):
    url = server.start()
    for number in range(8):
        server.assistant.reply(f"Message {number}.")
    visit(page, url)
    answer = server.assistant.answer
    first_piece_seen = threading.Event()

    async def slowly(question, on_text):
        async def pass_on(piece):
            await on_text(piece)
            await asyncio.to_thread(first_piece_seen.wait, 60)

        return await answer(question, pass_on)

    server.assistant.answer = slowly
    with holding(endpoint, answer="Piece by piece."):
        page.fill("#text", "One more.")
        page.click("#send")
        expect(page.locator("#pending .text")).to_have_text(["One more.", "Thinking"])
        expect(page.locator("#pending .waiting")).to_be_in_viewport(ratio=1)
        expect(page.locator("#messages li").first).not_to_be_in_viewport()
    expect(page.locator("#pending .text")).to_have_text(["One more.", "Piece"])
    first_piece_seen.set()
    expect(page.locator("#messages li").last).to_contain_text("Piece by piece.")
    expect(page.locator("#messages li").last).to_be_in_viewport(ratio=1)
    expect(page.locator("#text")).to_be_focused()


def test_each_panel_explains_itself_keeps_markup_as_text_and_fits_a_phone(page, server, endpoint):
    drawn = itertools.count()
    endpoint.script = lambda _, title: f"{'Thanks! ' * (next(drawn) % 2)}{MARKUP}" if title == "text" else None
    state_map = SimpleNamespace(
        drawing=lambda: {"points": {2: [[0, 0], [1, 1]]}, "acceptability": [-1, 1]},
        path=lambda states: {2: [[value, value] for (value,) in states.tolist()]},
    )
    visit(page, server.start(steered=True, parts=VARIANTS["dycop"], state_map=state_map))
    expect(page.locator("section:visible h2")).to_have_text(["Forecast", "Map"])
    axis = page.locator("#curve .value").all_text_contents()
    talk(page, MARKUP, "And then?")
    expect(page.locator("section:visible h2")).to_have_text(["Forecast 70%", "Candidates", "Plan", "Memory", "Map"])
    assert all(page.locator("section > .note").all_inner_texts()) and "the chance that sold" in page.inner_text(
        "#forecast"
    )
    assert page.locator("#curve .value").all_text_contents() == axis == ["0%", "50%", "100%"]
    assert page.locator("#candidates b").all_inner_texts() == ["70%", "60%"] and page.is_visible("#dots .path")
    assert page.inner_text("#messages").count(MARKUP) == 3 and not page.locator("img").count()
    page.hover("#curve [data-number='3']")
    expect(page.locator("#messages .pointed .text")).to_have_text("And then?")

    page.set_viewport_size({"width": 375, "height": 667})
    for view, content in (("History", "#conversations"), ("Details", "#curve .point >> nth=3"), ("Chat", "#send")):
        page.get_by_role("button", name=view).click()
        expect(page.locator(content)).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_the_page_asks_for_the_key_and_an_agent_that_only_replies_has_no_panels(page, server):
    url = server.start(key="secret")
    page.goto(url)
    expect(page.locator("#key")).to_be_focused()
    assert page.request.get(f"{url}/page/conversations?user=user").status == 401
    page.keyboard.type("secret\n")
    expect(page.locator("#welcome")).to_be_visible()
    talk(page, "Hello.")
    assert page.is_hidden("#details") and page.is_hidden("#unlock")
