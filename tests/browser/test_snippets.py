"""The request as code, which is run here."""

import os
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.images import blotches, encoded

AWKWARD = "It's \"$HOME\" `id` $(id) \\n \\ %s! {x} ü🙂\u2028\t'''\nEOF\n"
NAME = '-it\'s "$(id)" `x` \\ ü'
KEY = "s3cret'$\""


def run(command, code, folder):
    environment = os.environ | {"API_KEY": KEY}
    done = subprocess.run(
        command, input=code, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def as_compared(submitted):
    """Without the caller, since the SDK sends a key even where none is needed."""
    prompt, rest = submitted.prompt, vars(submitted) | {"prompt": None, "caller": None}
    return prompt.ids, [image.features for image in prompt.images], rest


def check_snippets(tab, engine, folder):
    """Each gives the engine what the page's one request gave it."""
    for title, command in {"curl": ["sh"], "Python": [sys.executable, "-"]}.items():
        run(command, tab.unfold(title).locator("pre").text_content(), folder)
    from_page, *from_snippets = map(as_compared, engine.submitted)
    assert from_snippets == [from_page] * 2


def test_both_send_what_the_page_sent(serve, blank_tab, engine, spell, tmp_path):
    server, tab = serve(NAME, api_key=[KEY], admin_key="none"), blank_tab
    engine.script = spell("Fine.")
    # The second is too long for a command's argument.
    files = {f"{NAME}.png": encoded(blotches(1)), "b.bmp": encoded(blotches(2, (300, 300)), "BMP")}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    tab.page.goto(f"{server.url}/?query#fragment")
    tab.field("API key").fill(KEY)
    tab.button("Use key").click()
    tab.box("base").uncheck()
    tab.choose(files)
    tab.unfold("System prompt").get_by_role("textbox").fill(NAME)
    tab.ask(AWKWARD)
    expect(tab.progress).to_have_text("1 answered")

    curl, python = (tab.unfold(title).locator("pre").text_content() for title in ("curl", "Python"))
    assert "s3cret" not in curl + python
    needs = f"It needs {NAME}.png, b.bmp in the current folder (click to save), and your key in"
    expect(tab.page.locator(".needs")).to_have_text([f"{needs} $API_KEY."] * 2)
    with tab.page.expect_download() as saving:
        tab.page.locator("#curl").get_by_role("link", name="b.bmp").click()
    assert saving.value.path().read_bytes() == files["b.bmp"]
    assert '"content":"Fine."' in run(["sh"], curl, tmp_path)
    assert '"content":"Fine."' in run(["bash"], curl, tmp_path)
    assert run([sys.executable, "-"], python, tmp_path) == "Fine.\n"
    from_page, *from_snippets = map(as_compared, engine.submitted)
    assert from_snippets == [from_page] * 3
    assert AWKWARD.strip() in engine.submitted[0].prompt.text


def test_with_no_key_image_or_setting_and_by_way_of_the_clipboard(tab, engine, spell, tmp_path):
    engine.script = spell("Fine.")
    tab.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.ask()
    expect(tab.progress).to_have_text("3 answered")
    for title, command in {"curl": ["sh"], "Python": [sys.executable, "-"]}.items():
        button = tab.unfold(title).get_by_role("button")
        if title == "Python":  # As over plain HTTP.
            tab.page.evaluate("navigator.clipboard.writeText = undefined")
        button.click()
        expect(button).to_have_text("Copied")
        code = tab.page.evaluate("navigator.clipboard.readText()")
        assert not any(word in code for word in ("API_KEY", "max_tokens", "temperature"))
        assert "Fine." in run(command, code, tmp_path)
