"""Speculative decoding: drafts an answer's next tokens, so that one step can yield several.

The step computes logits after each drafted token, and `decoding` samples from them as usual, for as
long as the two agree. So a draft changes only the speed, and nothing here can spoil an answer.

A drafted token makes a step dearer, and is wasted if it is rejected. So each `Proposer` says how
likely its draft is to hold and what it would cost to write, and nothing is drafted unless the
expected tokens outweigh the measured cost.

- `speculator` decides for each step, with `lengths`. Begin reading there.
- `ngram` proposes what followed the last few tokens earlier in the text. It costs next to nothing.
- `model` proposes what a draft model or a head predicts, which `drafter` computes.
"""
