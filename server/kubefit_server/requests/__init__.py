"""Takes a request from its protocol to the engine and back, in terms that no protocol owns.

Begin with `served_model`. It checks a `GenerationRequest`, has its prompt tokenized, and gives the
engine one sequence for each choice. The answer comes back through an `AnswerStream` (`stream`), as
`Delta`s (`deltas`). All the while a `RequestContext` (`context`) says whose request it is and how
it is going, and holds its share of the server's memory (`memory_budget`). Its body is parsed
when its lane is free (`parsing_lanes`).
"""
