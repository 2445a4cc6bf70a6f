"""The page at /, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from server.helpers import FAILING, SLOW, wait_for_load

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )


@pytest.fixture
def visit(browser):
    """Opens the page. No script may fail, and it may ask no other server for anything."""
    page, faults, asked, origins = browser.new_page(), [], [], []
    page.on("pageerror", lambda fault: faults.append(fault))
    page.on("console", lambda line: faults.append(line.text) if "Policy" in line.text else None)
    page.on("request", lambda request: asked.append(request.url))

    def visit(server, path="/"):
        origins.append(server.url + "/")
        page.goto(server.url + path)
        return page

    yield visit
    page.close()
    assert not faults
    assert all(url.startswith(tuple(origins)) for url in asked)


def say(page, text):
    """Returns the body of the request."""
    expect(page.get_by_label("Model")).to_be_visible()
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/v1/chat/completions") as request:
        page.keyboard.press("Enter")
    return request.value.post_data_json


def answer(page):
    expect(page.locator(".assistant footer").last).not_to_be_empty()
    return page.locator(".assistant .text").last.text_content()


def test_a_conversation_with_sampling_controls(visit, parrot):
    page = visit(parrot)
    assert "temperature" not in say(page, "Ebb, 潮. ")
    assert answer(page) == "Ebb, 潮. "

    for label, value in [("Temperature", "0.5"), ("Max tokens", "3"), ("System prompt", "Xyzzy")]:
        page.get_by_label(label).fill(value)
    body = say(page, "Flow")
    assert (body["temperature"], body["max_tokens"]) == (0.5, 3)
    assert [one["role"] for one in body["messages"]] == ["system", "user", "assistant", "user"]
    assert answer(page) == "Xyz"
    expect(page.locator("footer").last).to_contain_text("limit of tokens")

    page.get_by_role("button", name="New chat").click()
    assert len(say(page, "Again")["messages"]) == 2


def test_reasoning_is_set_apart_and_no_output_is_markup(visit, start_parrot):
    markup = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>&amp;'
    with start_parrot("--reasoning-parser", "qwen3") as server:
        page = visit(server)
        say(page, f"<think>{markup}</think>{markup}\n```html\n{markup}\n```")
        assert answer(page) == f"{markup}\n{markup}\n"
        page.get_by_text("Reasoning", exact=True).first.click()
        expect(page.locator(".reasoning")).to_have_text(markup)
        expect(page.locator("#log pre")).to_have_text(markup)
        expect(page.locator("#log").locator("img, script, b")).to_have_count(0)
        assert page.title() == "Quire"


def test_it_streams_plots_the_load_and_stops(visit, parrot):
    page = visit(parrot)
    page.get_by_label("Seed").fill(str(SLOW))
    say(page, "Rain. " * 2000)
    expect(page.locator(".assistant .text")).to_contain_text("Rain. Rain.")
    plots = page.locator("#plots")
    for pattern in (r"[1-9]\d* out", "1 running", r"in use(?!0\.0%)[\d.]+%"):
        expect(plots).to_contain_text(re.compile(pattern))
    expect(plots.locator("polyline").first).to_have_attribute("points", re.compile(r"\S \S"))

    page.get_by_role("button", name="Stop").click()
    assert len(answer(page)) < len("Rain. " * 2000)
    wait_for_load(parrot, running=0)
    expect(plots).to_contain_text("0 running")


@pytest.mark.parametrize("path", ["/", "/llm", "/llm/"])
def test_the_api_key_and_a_root_path(visit, start_parrot, path):
    with start_parrot("--api-key", "sesame", "--root-path", "/llm") as server:
        page = visit(server, path)
        expect(page.get_by_role("alert")).to_contain_text("needs an API key")
        assert "sesame" not in page.content() and "parrot" not in page.content()
        for key, notice in [("wrong", "The server refused that API key."), ("sesame", "")]:
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#notice")).to_have_text(notice)
        say(page, "Open")
        assert answer(page) == "Open"


def test_a_fault_is_shown_and_the_question_is_kept(visit, start_parrot):
    with start_parrot() as server:
        page = visit(server)
        page.get_by_label("Top-p").fill("0")
        say(page, "Rain")
        expect(page.get_by_role("alert")).to_contain_text("top_p")
        expect(page.get_by_label("Message")).to_have_value("Rain")

        page.get_by_label("Top-p").fill("")
        page.get_by_label("Seed").fill(str(FAILING))
        assert len(say(page, "Rain")["messages"]) == 1
        expect(page.get_by_role("alert")).to_contain_text("failed")
