"""heron run, in a pipe and on a terminal, and the flags that it shares with serve."""

import os
import re
import subprocess
from contextlib import contextmanager

import pexpect
import pytest
from paths import HERON, MINI

PATIENCE = 120  # seconds; only so that a hang fails
PLAIN = ["--temp", "0", "-t", "1", "--chat-template-kwargs", '{"enable_thinking": false}']
GREETING = "Hello! How can I help?"
SUMMARY = r"\[reply: (\d+) tokens, [\d.]+ tokens/s; prompt: (\d+) new tokens, \d+ tokens/s([^]]*)\]"
NO_TEMPLATE = MINI
ENDLESS = "Count from 1 to 5000, like this: " + ", ".join(map(str, range(1, 21)))


def heron(*arguments, stdin=b"", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    result = subprocess.run([HERON, *arguments], input=stdin, timeout=PATIENCE, **options)
    return result.returncode, (result.stdout or b"").decode(), result.stderr.decode()


def test_only_the_answer_goes_to_standard_output(mini_gguf, cases):
    case = cases["capital-thinking"]
    status, out, err = heron("run", mini_gguf, case["messages"][0]["content"], "--temp", "0", "-t", "1")
    assert (status, out) == (0, case["content"] + "\n")
    summary = re.fullmatch(re.escape(case["reasoning"]) + rf"\n\n{SUMMARY}\n", err)
    assert summary.groups() == (str(len(case["tokens"])), str(len(case["prompt_tokens"])), "")


@pytest.mark.parametrize("spelling", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n"])
def test_standard_input_is_the_prompt(mini_gguf, cases, spelling):
    case = cases["rename"]
    prompt = spelling.format(case["messages"][0]["content"])
    status, out, err = heron("run", "-m", mini_gguf, *PLAIN, stdin=prompt.encode())
    assert (status, out) == (0, case["content"] + "\n")
    assert re.search(SUMMARY, err)[2] == str(len(case["prompt_tokens"]))


@pytest.mark.parametrize("flags", [("-f", "FILE", "-st"), ("-sysf", "FILE", "-p", "Hello", "-st"), ()], ids=str)
def test_llama_cli_drops_a_byte_order_mark(links, mini_gguf, tmp_path, flags):
    def prompt_length(mark):
        """As the refusal of a prompt that is too long gives it."""
        (tmp_path / "text").write_text(text := mark + "Hello " * 300)
        arguments = [tmp_path / "text" if flag == "FILE" else flag for flag in flags]
        return re.findall(r"\d+", links.refusal("llama-cli", "-m", mini_gguf, "-c", 256, *arguments, stdin=text))

    assert prompt_length("\ufeff") == prompt_length("") != prompt_length("\u200b")


def test_standard_input_follows_the_prompt_however_late_it_comes():
    opening, rest = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>", "</think>\n\nHello!"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([HERON, "run", NO_TEMPLATE, opening, *PLAIN], text=True, **pipes) as process:
        assert "waiting for standard input" in process.stderr.readline()
        out, err = process.communicate(rest, PATIENCE)
    assert (process.returncode, out) == (0, GREETING.removeprefix("Hello!") + "\n")
    assert "template" in err and "plain text" in err
    assert re.search(SUMMARY, err)[2] == "15"  # the 13 of a greeting's prompt, and "Hello!"


def test_an_unreadable_standard_input_is_empty(mini_gguf):
    with open(os.devnull, "w") as as_nohup_leaves_it:
        result = subprocess.run(
            [HERON, "run", mini_gguf, "Hello", *PLAIN], stdin=as_nohup_leaves_it, capture_output=True, text=True
        )
    assert (result.returncode, result.stdout) == (0, GREETING + "\n")


def test_a_closed_output_ends_it_quietly(mini_gguf):
    reader, writer = os.pipe()
    os.close(reader)
    status, _, err = heron("run", mini_gguf, "Hello", *PLAIN, stdout=writer)
    os.close(writer)
    assert (status, err) == (0, "")


def test_a_full_disk_is_an_error(mini_gguf):
    with open("/dev/full", "w") as full:
        status, _, err = heron("run", mini_gguf, "Hello", *PLAIN, stdout=full)
    assert (status, err) == (1, "heron: cannot write the reply: No space left on device\n")


@pytest.mark.parametrize(("flags", "ending"), [(["-n", "3"], "by -n"), (["-c", "16"], "the context is full")])
def test_a_reply_that_is_cut_off_says_why(mini_gguf, flags, ending):
    status, out, err = heron("run", mini_gguf, "Hello", *PLAIN, *flags)
    assert status == 0 and out.strip() and GREETING[:-1].startswith(out.strip())
    assert re.search(SUMMARY, err)[3].endswith(ending)


def test_sampling_flags(mini_gguf):
    def reply(*flags):
        return heron("run", mini_gguf, "Hello", *PLAIN, "--temp", "100", "-n", "12", *flags)[1]

    assert reply("-s", "1") == reply("--seed=1") != reply("-s", "2")
    assert len({reply() for _ in range(3)}) > 1
    for narrow in ["--top-k", "1"], ["--top-p", "0"], ["--min-p", "1"]:
        assert reply("-s", "1", *narrow) == GREETING + "\n"


def test_a_system_prompt_steers_a_real_model(smollm):
    system = "The user's name is Ingrid."
    status, out, _ = heron("run", smollm, "What is my name?", "-sys", system, "--temp", "0", "-n", "20")
    assert status == 0 and "Ingrid" in out


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["run", "--bogus"], b"", "unknown flag '--bogus'"),
        (["serve", "--bogus=1"], b"", "unknown flag '--bogus'"),
        (["serve", "extra"], b"", "unexpected argument 'extra'"),
        (["serve", "-m", "other"], b"", "MODEL is given twice"),
        (["serve", "--port", "65536"], b"", "--port"),
        (["run", "Hi", "--temp", "warm"], b"", "--temp"),
        (["run", "Hi", "--seed", "1.5"], b"", "--seed"),
        (["run", "Hi", "--chat-template-kwargs", "{"], b"", "invalid JSON"),
        (["run", "Hi", "--chat-template-kwargs", "[]"], b"", "JSON object"),
        (["run", "Hi", "--chat-template-kwargs", '{"enable_thinking": "no"}'], b"", "true or false"),
        (["run", "Hi", "-sys", "Be brief."], b"", "template"),
        (["run", b"caf\xe9"], b"", "PROMPT is not UTF-8 at byte 3"),
        (["run"], b"caf\xe9", "standard input is not UTF-8 at byte 3"),
        (["run"], b"\n", "the prompt is empty"),
        pytest.param(["run"], b"x" * ((32 << 20) + 1), "larger than 32 MiB", id="too-much-input"),
    ],
)
def test_bad_input_gets_one_line(arguments, stdin, cause):
    status, out, err = heron(arguments[0], NO_TEMPLATE, *arguments[1:], stdin=stdin)
    assert (status, out) == (1, "")
    assert re.fullmatch(r"heron: .*\n", err) and cause in err


def test_a_prompt_that_does_not_fit_fails(mini_gguf):
    status, out, err = heron("run", mini_gguf, "fox " * 100, "-c", "64")
    assert (status, out) == (1, "") and "context" in err


def test_the_environment_chooses_the_kernels(mini_gguf):
    status, _, err = heron("run", mini_gguf, "Hi", env={**os.environ, "HERON_KERNELS": "abacus"})
    assert status == 1 and "abacus" in err


@pytest.mark.parametrize(("command", "own_flag"), [("run", "--system-prompt"), ("serve", "--port")])
def test_help(command, own_flag):
    status, out, _ = heron(command, "--help")
    assert status == 0 and own_flag in out and "--ctx-size" in out and "Examples:" in out
    assert heron(command) == (1, "", f"heron: no MODEL given; see 'heron {command} --help'\n")


class Terminal(pexpect.spawn):
    def __init__(self, *arguments, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        env = {**inherited, "TERM": "xterm", "LC_ALL": "C", **environment}
        super().__init__(str(HERON), ["run", *map(str, arguments)], env=env, encoding="utf-8", timeout=PATIENCE)
        self.delaybeforesend = None

    def type(self, keys):
        """Waits until the editor has the keyboard."""
        self.expect_exact("\x1b[?2004h")
        self.expect_exact("> ")
        self.waitnoecho()
        self.send(keys)

    def ask(self, keys):
        """What is shown for the reply, and the summary's fields."""
        self.type(keys)
        self.expect_exact("\x1b[?2004l")
        self.expect(SUMMARY)
        return self.before.replace("\r\n", "\n").removesuffix("\x1b[2m"), self.match

    def finish(self):
        self.expect(pexpect.EOF)
        self.wait()
        return self.exitstatus


@contextmanager
def chat(*arguments, **environment):
    """Ends with Ctrl-D, which must leave cleanly and restore the terminal."""
    with Terminal(*arguments, **environment) as terminal:
        yield terminal
        terminal.type("\x04")
        assert terminal.finish() == 0, terminal.before
        assert terminal.getecho()


def test_a_chat_remembers_until_it_is_cleared(mini_gguf, cases):
    with chat(mini_gguf, *PLAIN) as terminal:
        assert terminal.ask("My name is Pia.\r")[0] == "Nice to meet you, Pia.\n"
        assert terminal.ask("What is my name?\r")[0] == cases["name"]["content"] + "\n"
        terminal.type("/clear \r")
        assert "Pia" not in terminal.ask("What is my name?\r")[0]
        terminal.type("/help\r")
        terminal.expect("Ctrl-C +stop the reply")
        terminal.type("/bye\r")
        terminal.expect_exact("There is no command /bye")


def test_editing_and_history(mini_gguf):
    with chat(mini_gguf, *PLAIN) as terminal:
        terminal.type("\r")
        assert terminal.ask("never mind\x03Hlloé日\x7f\x7f\x01\x1b[Ce\r")[0] == GREETING + "\n"
        terminal.type("/clear\r")
        assert terminal.ask("\x1b[A\x1b[A\r")[0] == GREETING + "\n"


def test_text_is_utf8_in_any_locale(mini_gguf):
    _, _, piped = heron("run", mini_gguf, "Repeat: é日😀", *PLAIN, "-n", "1")
    with chat(mini_gguf, *PLAIN, "-n", "1") as terminal:
        assert terminal.ask("Repeat: é日😀\r")[1][2] == re.search(SUMMARY, piped)[2]


@pytest.mark.parametrize(
    ("opening", "newline", "closing"),
    [("", "\\\r", ""), ("", "\x1b\r", ""), *(("\x1b[200~", end, "\x1b[201~") for end in ("\r", "\n", "\r\n"))],
)
def test_a_message_of_several_lines(mini_gguf, cases, opening, newline, closing):
    case = cases["rename"]
    with chat(mini_gguf, *PLAIN) as terminal:
        shown, summary = terminal.ask(opening + case["messages"][0]["content"].replace("\n", newline) + closing + "\r")
        assert (shown, int(summary[2])) == (case["content"] + "\n", len(case["prompt_tokens"]))


def test_reasoning_is_dim(mini_gguf, cases):
    case = cases["greet-thinking"]
    with chat(mini_gguf, "--temp", "0", "-t", "1") as terminal:
        shown, _ = terminal.ask("hi\r")
    dim = re.compile(r"\x1b\[2m([^\x1b]*)\x1b\[22m")
    assert "".join(dim.findall(shown)) == case["reasoning"] + "\n\n"
    assert dim.sub("", shown) == case["content"] + "\n"
    with chat(mini_gguf, "--temp", "0", "-t", "1", NO_COLOR="1") as terminal:
        assert terminal.ask("hi\r")[0] == f"{case['reasoning']}\n\n{case['content']}\n"


def test_a_message_that_does_not_fit_is_taken_back(mini_gguf):
    with chat(mini_gguf, *PLAIN, "-c", "64") as terminal:
        terminal.ask("My name is Pia.\r")
        terminal.type("fox " * 100 + "\r")
        terminal.expect("error: .*context.*/clear")
        assert terminal.ask("What is my name?\r")[0] == "Your name is Pia.\n"


def test_ctrl_c_stops_only_the_reply(smollm):
    with chat(smollm, "--temp", "0", "-t", "1") as terminal:
        terminal.type(ENDLESS + "\r")
        terminal.expect_exact("\x1b[?2004l")
        terminal.expect(r"\w")
        terminal.sendintr()
        terminal.expect(SUMMARY)
        assert terminal.match[3] == "; interrupted"
        terminal.type("/clear\r")
        terminal.type("What is the capital of France?\r")
        terminal.expect("Paris")
        terminal.sendintr()


def test_a_model_cannot_steer_the_terminal(mini_gguf):
    """At this temperature every byte is about as likely as any other."""
    noise = [mini_gguf, "Hello", *PLAIN, "--temp", "100", "--top-k", "0", "--top-p", "1", "-n", "400", "--seed"]
    replies = ((seed, heron("run", *noise, str(seed))[1]) for seed in range(100))
    seed, piped = next((seed, text) for seed, text in replies if "\x1b" in text)
    with Terminal(*noise, seed, NO_COLOR="1") as terminal:
        assert terminal.finish() == 0
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", terminal.before.replace("\r\n", "\n"))
    assert terminal.before.count("␛") >= piped.count("\x1b")


def test_a_model_with_no_template_cannot_chat():
    with Terminal(NO_TEMPLATE) as terminal:
        assert terminal.finish() == 1
    assert "template" in terminal.before and "PROMPT" in terminal.before
