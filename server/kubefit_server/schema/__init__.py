"""JSON Schemas: the grammar that steers an answer towards one, and the check of the result.

A grammar enforces most keywords while the answer is written. It cannot express some, such as
`uniqueItems` or `not`, and leaves those open. So every finished answer is also validated against
the whole schema, and one that breaks it becomes an error.

All of this runs in the prompt process, never in the front, because a schema is a user's program.

`validation` cleans a schema and checks answers. `loosening` reduces a schema to what can be
enforced, and `compiling` turns that into rules, with `objects`, `scalars` and `integers` for the
parts and `lark` to collect them. Begin with `compiling.compile_schema`.
"""
