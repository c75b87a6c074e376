"""A server whose model says what a test has scripted."""

import itertools
import os
import re

from gguf import GGUFReader
from gguf.vocab import bytes_to_unicode
from paths import probe
from serving import Server

END = "<|im_end|>"
SILENCE = "<|im_start|>"  # a token that gives no text


def tagged(name, **parameters):
    """A call as Qwen3.5 writes it."""
    values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in parameters.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


class ScriptedServer(Server):
    def __init__(self, folder, model, *arguments, hurry=False):
        self.file, self.gate = folder / "script", folder / "gate"
        self.file.touch()
        variables = {"SCRIPT_FILE": str(self.file), "SCRIPT_GATE": str(self.gate)}
        variables |= {"SCRIPT_HURRY": "1"} if hurry else {}
        program = (probe("scripted_heron"), "serve")
        super().__init__(model, "-t", "1", *arguments, program=program, env=os.environ | variables)
        vocabulary = GGUFReader(model).fields["tokenizer.ggml.tokens"].contents()
        self.byte_tokens = {byte: vocabulary.index(spelling) for byte, spelling in bytes_to_unicode().items()}

    def tokens_of(self, text, bytewise=False):
        """With `bytewise`, each byte is a token, but for the ends of the reasoning and control tokens."""
        if not bytewise:
            return self.post("/tokenize", {"content": text})["tokens"]
        pieces = re.split(r"(</?think>|<\|im_\w+\|>|\[/?[A-Z_]{4,}\])", text)
        tokens = (
            self.tokens_of(piece) if index % 2 else [self.byte_tokens[byte] for byte in piece.encode()]
            for index, piece in enumerate(pieces)
        )
        return list(itertools.chain.from_iterable(tokens))

    def script(self, text, bytewise=False, pace="fast"):
        """Sets the next reply that has no script yet, and returns its tokens."""
        return self.script_tokens(self.tokens_of(text, bytewise), pace)

    def script_tokens(self, tokens, pace="fast"):
        with self.file.open("a") as file:
            print(pace, *tokens, file=file)
        return tokens
