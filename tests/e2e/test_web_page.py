"""The web page, used in headless Chromium."""

import re

import pytest
from browser import DONE, ENTER, ESCAPE, SHIFT, Page, Puppet, delta, start_chromium
from hub.mock_hub import stall_after
from serving import ENDLESS, Server
from test_server_dialects import held_in_download

pytestmark = pytest.mark.browser

SMALL = ("-t", "1", "-c", "512", "--temp", "0")

SHOWCASE = """\
## Sampling, in short

A **greedy** draw takes the *likeliest* token, so `temperature: 0` is repeatable. See [the manual](https://example.com).

1. Scale the logits
   - divide by the temperature
   - drop all but the best `top_k`
2. Add Gumbel noise, and take the largest

```c
for (int i = 0; i < count; i++)
    best = logits[i] / temperature + noise(seed, position, i) > score(best) ? i : best;
```

| Setting | Keeps | Default |
|:--|:-:|--:|
| `top_k` | a number of tokens | 40 |
| `top_p` | a share of the mass | 0.95 |

> The same seed gives the same text, drafted or not.
"""

ORDINARY = [
    SHOWCASE,
    "***both*** **bold *in* it** *it **in** it* ~~gone~~ __bold__ _it_ **`code`**, **Note:** this",
    "snake_case_name, 2 * 3 * 4, a*b*c, **open, ~5 and ~6, __init__.py, \\*kept\\* C:\\dir",
    "`` a ` b `` and `*no*` and `<b>` and ` open",
    "[a *b* `c`](https://example.com/a_(b)_c) <https://example.com/x> [d](mailto:a@example.com) a[0](1)",
    "- a\n- b\n  - c\n\n    d\n- e\nlazy\n\nafter",
    "3. a\n\n4. b\n   ```sh\n   make\n\n     indented\n   ```\n5. c\n\n* other\n+ kind",
    "Steps:\n- a\n- b\n# Title\ntext\n***\n- - -\n#hashtag -1 1.5",
    "````md\n```\n*inner*\n```\n````\n~~~\n<b>\n~~~\n```\nunfinished",
    "> a\n> > b\n>\n> - c\n\nd",
    "text\na | b\n--- | ---\n`x \\| y` | **z**\n\na | b\nnot | a table",
    "line\r\nbreak\r\n\r\n日本語の**強調**です 🙂",
]

# Each must be shown exactly as it is written.
MARKUP = [
    "<script>document.title = 'ran'</script>",
    "<img src=/stolen onerror=\"document.title = 'ran'\">",
    "</p></div><iframe src=/stolen></iframe><style>body { display: none }</style><meta http-equiv=refresh content=0>",
    "<svg onload=alert(1)><a href=/stolen>x</a> &lt;b&gt; <!-- gone",
    "[x](javascript:alert(1)) [x]( JaVaScRiPt:alert(1)) [x](java\tscript:alert(1)) <javascript:alert(1)>",
    "[x](data:text/html,hi) [x](/stolen) [x](//127.0.0.1/stolen) [x](file:///etc/passwd) ![x](/stolen)",
]


@pytest.fixture(scope="module")
def chromium():
    with start_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(chromium):
    page = Page(chromium)
    yield page
    page.close()


@pytest.fixture(scope="module")
def mini(mini_gguf):
    with Server(mini_gguf, *SMALL) as server:
        yield server


@pytest.fixture
def puppet(mini, page):
    with Puppet(mini) as puppet:
        page.open(puppet, Puppet.PREFIX)
        yield puppet
        puppet.shutdown()


def choose_reasoning(page, value):
    page.find(f"#reasoning [value={value}]").click()


def test_a_conversation(page, mini):
    page.open(mini)
    page.until(lambda: page.texts("#status") == [mini.get("/v1/models")["data"][0]["id"]])
    assert page.ask("My name is Gus.") == "Nice to meet you, Gus."
    assert page.ask("What is my name?") == "Your name is Gus."
    assert page.texts("details") == ["Reasoning"] * 2
    page.find("article:last-child summary").click()
    page.until(lambda: page.texts("details p") == ["The name was given before."])
    assert re.search(r"^\d+ tokens at [\d,.]+ tok/s · .* [1-9]\d* cached", page.texts("footer")[-1])

    page.chromium.refresh()
    assert page.texts(".user, .answer")[2:] == ["What is my name?", "Your name is Gus."]
    page.find("#new-chat").click()
    choose_reasoning(page, "off")
    assert page.ask("What is the capital of Colombia?") == "The capital of Colombia is Bogotá."
    assert len(page.texts("article")) == 2 and page.texts("details") == []
    assert page.errors() == []


def test_the_figures_are_the_servers(page, mini_gguf):
    with Server(mini_gguf, *SMALL, "--spec-type", "draft-mtp") as server:
        page.open(server)
        for _ in range(2):
            page.find("#new-chat").click()
            page.ask("Count from 15 to 27.")
        server.await_metric("heron_requests_running", 0)
        metrics = {name.removeprefix("heron_"): value for name, value in server.metrics().items()}
        cached, computed = metrics["cached_tokens_total"], metrics["computed_tokens_total"]
        accepted, drafted = metrics["draft_tokens_accepted_total"], metrics["draft_tokens_total"]
        assert cached and accepted
        expected = {
            "Prompts reused": f"{int(100 * cached / (cached + computed) + 0.5)}%",
            "Tokens held": f"{metrics['cache_idle_tokens']:,.0f} of {metrics['cache_pool_tokens']:,.0f}",
            "Accepted": f"{int(100 * accepted / drafted + 0.5)}%",
            "Tokens drafted": f"{drafted:.0f}",
        }
        page.until(lambda: expected.items() <= page.figures().items())
        number, unit = page.figures()["Host plan"].replace(",", "").split()[:2]
        shown = float(number) * {"MiB": 2**20, "GiB": 2**30}[unit]
        assert shown == pytest.approx(metrics["memory_planned_bytes host"], rel=0.05)  # 1.0 GiB has two digits
        assert "drafts accepted" in page.texts("footer")[0]
        page.screenshot("mini")
    page.until(lambda: page.texts("#status") == ["The server does not answer"])


def test_stopping_cancels_the_request_and_keeps_the_text(page, smollm):
    with Server(smollm, "-t", "1", "--temp", "0", "--chat-template", f"{{{{ '{ENDLESS['prompt']}' }}}}") as server:
        page.open(server)
        stops = (lambda: page.find("#stop").click(), lambda: page.find("#message").send_keys(ESCAPE))
        for count, stop in enumerate(stops, 1):
            page.send("Go on")
            page.until(lambda: "1, 1" in page.texts(".answer")[-1])
            page.until(lambda: page.figures().get("Writing", "0 tok/s") != "0 tok/s")
            stop()
            server.await_metric("heron_requests_total 499", count)
            page.await_reply()
            assert page.texts("footer") == ["Stopped"] * count and "1, 1" in page.texts(".answer")[-1]
            assert page.chromium.switch_to.active_element == page.find("#message")
        assert page.errors() == []


def test_the_key_is_asked_for(page, mini_gguf):
    with Server(mini_gguf, *SMALL, "--api-key", "clé-秘密") as server:
        page.open(server)
        page.until(lambda: page.texts("#key-form"))
        assert not page.texts("#composer") and page.texts("#problem") == [""]
        page.find("#key").send_keys("wrong" + ENTER)
        page.until(lambda: page.texts("#problem") == ["The server does not accept that key"])
        page.screenshot("key")
        page.find("#key").send_keys("clé-秘密" + ENTER)
        assert page.ask("hi") == "Hello! How can I help?"
        page.chromium.refresh()
        page.until(page.figures)
        assert server.request("GET", "/metrics").status == 401


def test_a_question_can_be_asked_while_the_model_loads(page, programs, mini_gguf, tmp_path):
    with held_in_download(programs["heron"], mini_gguf, tmp_path, lambda gate: stall_after(9, gate)) as (server, gate):
        page.open(server)
        page.until(lambda: page.texts("#status") == ["Loading model"])
        page.send("hi")
        gate.set()
        page.await_reply()
        assert page.texts("#problem") == [""] and "tokens at" in page.texts("footer")[0]
        page.until(page.figures)


def test_a_refused_question_goes_back_into_the_box(page, mini):
    page.open(mini)
    question = "7 " * 600
    page.run("message.value = arguments[0]", question)
    page.send("")
    page.until(lambda: "context" in page.texts("#problem")[0])
    assert page.find("#message").get_property("value") == question and page.texts("article") == []


def test_a_reply_shows_as_it_comes_and_survives_a_failure(page, puppet):
    page.find("#message").send_keys("<b>one</b>", SHIFT + ENTER)
    page.send("*two*")
    last = delta(content="é")
    middle = last.index("é".encode()) + 1
    puppet.say(delta(reasoning_content="Hm."), delta(content="First\n\n```\ncaf"), last[:middle])
    page.until(lambda: page.texts("pre") == ["caf\n"])
    settled = page.find(".answer p")
    puppet.say(last[middle:], b'data: {"error": {"message": "<b>out of memory</b>"}}\n\n', None)
    page.await_reply()
    assert page.texts("pre") == ["café\n"] and page.texts("#problem") == ["<b>out of memory</b>"]
    assert page.texts(".user") == ["<b>one</b>\n*two*"]
    assert settled == page.find(".answer p")  # the same node, so a selection in it holds

    puppet.say(delta(content="Half"), None)
    assert page.ask("Again") == "Half" and "connection broke" in page.texts("#problem")[0]
    past = {"role": "assistant", "content": "First\n\n```\ncafé", "reasoning_content": "Hm."}
    assert puppet.bodies[1]["messages"][1] == past


def structure(html):
    """Without what the two renderers are free to differ in: attributes, white space, and paragraphs in list items."""
    html = re.sub(r'style="text-align:(\w+)"', r'class="\1"', html.replace("&quot;", '"'))
    html = re.sub(r' (title|target|rel|dir|tabindex)="[^"]*"| class="(left|language-\w+)"| start="1"', "", html)
    html = re.sub(r"(<pre>.*?</pre>)|(?<=>)\n|\n(?=<)", r"\1", html, flags=re.DOTALL)
    html = re.sub(r"<li><p>(.*?)</p>", r"<li>\1", html, flags=re.DOTALL)
    return html.replace("<hr />", "<hr>").replace("<strong><em>both</em></strong>", "<em><strong>both</strong></em>")


@pytest.mark.parametrize("text", ORDINARY, ids=range(len(ORDINARY)))
def test_markdown_is_read_as_markdown_it_reads_it(page, puppet, text):
    from markdown_it import MarkdownIt  # not installed for `make test`

    oracle = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    oracle.validateLink = lambda address: ":" in address  # the page makes no relative links
    puppet.say(delta(content=text), DONE, None)
    page.ask("Write")
    assert structure(page.find(".answer").get_property("innerHTML")) == structure(oracle.render(text + "\n"))


def test_markup_from_the_model_stays_text(page, puppet):
    stolen = f"http://127.0.0.1:{puppet.port}/stolen"
    links = f'![picture]({stolen}) [x]({stolen}"onclick="alert(1)) and {stolen}.'
    text = "\n\n".join([*MARKUP, links, '```"><script>\n</code></pre><hr>\n```'])
    puppet.say(delta(reasoning_content=text), *(delta(content=character) for character in text), DONE, None)
    page.ask("Attack")
    page.find("summary").click()
    page.until(lambda: page.texts("details p"))
    for part in "details > div", ".answer":
        assert page.texts(f"{part} p")[:-1] == MARKUP and page.texts(f"{part} pre") == ["</code></pre><hr>\n"]
        assert page.texts(f"{part} :not(p, pre, code)") == page.texts(f"{part} a") == ["picture", "x", stolen]
    attributes = page.run("return [...document.links].map((link) => link.getAttributeNames().join() + link.protocol)")
    assert set(attributes) == {"href,title,target,relhttp:"}
    assert page.chromium.title == "heron" and page.errors() == []
    assert all(path.startswith(Puppet.PREFIX) for path in puppet.paths)
    page.screenshot("hostile")

    attempt = "try { problem.innerHTML = '<b>x</b>' } catch (error) { return error.message }"
    assert "TrustedHTML" in page.run(attempt)


@pytest.mark.parametrize(
    "piece", ["> ", "- ", "1. ", "*a ", "*", "[", "[a](http://(", "` ``", "|", "http://.", "<http://", " "]
)
def test_a_flood_of_markers_neither_hangs_nor_nests_without_end(page, puppet, piece):
    text = "start\n\n" + piece * 20000 + "a" + piece[::-1] * 20000 + "\n\nend"
    puppet.say(delta(content=text), DONE, None)
    assert page.ask("Flood").endswith("end")
    assert page.run("return document.querySelector('.answer' + ' *'.repeat(100))") is None
    assert page.errors() == []


@pytest.mark.parametrize(("width", "height"), [(1200, 860), (375, 760)])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_the_screen(page, puppet, width, height, scheme):
    page.emulate(width, height, scheme)
    puppet.say(delta(reasoning_content="They want a summary."), delta(content=SHOWCASE), DONE, None)
    page.ask("How does sampling work?")
    page.until(page.figures)
    page.screenshot(f"{scheme}-{width}")
    puppet.say(delta(content="x" * 500 + "\n\n" + "|column" * 40 + "\n" + "|-" * 40), DONE, None)
    page.ask("y" * 200)
    for box in "document.documentElement", "scroller", "figures":
        assert page.run(f"return {box}.scrollWidth - {box}.clientWidth") == 0
    assert page.run("return send.getBoundingClientRect().bottom") <= height
    assert page.run("return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight") < 1
    controls = page.chromium.find_elements("css selector", "button, select, textarea, summary, a, aside")
    assert all(control.accessible_name for control in controls if control.is_displayed())
