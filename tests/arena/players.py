"""Scripted models and judges."""

import json
import re
import zlib


def asked(prompt, name):
    """Return the quoted value that follows a heading in a prompt."""
    return json.loads(re.search(rf'^{name}[^"\n]*: (".*")$', prompt, re.MULTILINE)[1])


def plain(messages):
    """Give one well-formed answer to every task."""
    return (
        "[Predicted_Cell_Type: T cell] [Captioning: A T cell.] [Up: HBZ] [Down: FTL] "
        "[Cell_Sentence: CD3D, CD3E] [Answer: It signals.]"
    )


def saying(text):
    return lambda messages: text


def scattered(messages):
    """Grade at random, but the same request alike."""
    return f"Because. [Score: {zlib.crc32(messages[-1]['content'].encode()) % 6}]"


class Oracle:
    """Knows every cell, and answers with the truth."""

    def __init__(self, cells):
        self.by_sentence = {" ".join(cell.sentence): cell for cell in cells}
        self.by_label = {cell.label: cell for cell in cells}

    def __call__(self, messages):
        prompt = messages[-1]["content"]
        if prompt.startswith("Cell type:"):
            return f"[Cell_Sentence: {', '.join(self.by_label[asked(prompt, 'Cell type')].sentence)}]"
        if prompt.startswith("Below"):
            cell = self.by_sentence[asked(prompt, "Genes")]
            return f"[Predicted_Cell_Type: {cell.label}] [Captioning: A {cell.label}, like a macrophage.]"
        changed = set(asked(prompt, "Genes that changed").split(", "))
        control = self.by_sentence[asked(prompt, "Its most")]
        true = next(r for r in control.responses if {*r.up, *r.down} == changed)
        up, down, sentence = map(" ".join, (true.up, true.down, true.sentence))
        return f"[Up: {up}][Down: {down}][Cell_Sentence: {sentence}]"
